connections:
  shop: {url: "{{ secrets.SHOP_URL }}"}
  erp: {url: "{{ secrets.ERP_URL }}"}
