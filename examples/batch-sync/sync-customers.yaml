name: sync-customers
description: Copy every customer. Those that fail become dead letters, unless too many do.
steps:
  - id: customers
    http: {connection: crm, url: /customers}
  - id: copies
    for_each: "{{ customers.body }}"
    concurrency: 20
    on_item_error: dead_letter
    error_budget: {max_rate: 10%}
    steps:
      - id: copy
        http: {method: POST, connection: crm, url: /accounts, json: "{{ item }}"}
    output: "{{ copy.body.id }}"
output: {copied: "{{ copies.successful }}", failed: "{{ copies.failed }}"}
