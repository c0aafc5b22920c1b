connections:
  shop: {url: "{{ secrets.SHOP_URL }}", auth: {bearer: "{{ secrets.SHOP_TOKEN }}"}}
