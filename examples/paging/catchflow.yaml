connections:
  shop: {url: "{{ secrets.SHOP_URL }}"}
