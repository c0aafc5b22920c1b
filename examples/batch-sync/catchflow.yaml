connections:
  crm: {url: "{{ secrets.SHOP_URL }}"}
