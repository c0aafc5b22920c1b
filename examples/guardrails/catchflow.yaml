connections:
  rates:
    url: "{{ secrets.SHOP_URL }}"
    circuit: {failures: 2, reset_after: 5m}
    rate_limit: 10/s
policy:
  allow_hosts: ["*.example.com", 127.0.0.1]
  deny_steps: [script]
credits: {per_run: 5, limit: 1000, period: month}
