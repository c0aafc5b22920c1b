connections:
  travel: {url: "{{ secrets.SHOP_URL }}"}
