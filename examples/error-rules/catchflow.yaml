connections:
  shop: {url: "{{ secrets.SHOP_URL }}", auth: {bearer: "{{ secrets.SHOP_TOKEN }}"}}
retry_policies:
  quick: {delays: [200ms, 1s]}
on_failure: report
