name: health-check
description: Tell people of an outage once, and again when it is over.
owner: ops@example.com
steps:
  - id: ping
    http: {url: "{{ secrets.SHOP_URL }}/health"}
    retry: none
