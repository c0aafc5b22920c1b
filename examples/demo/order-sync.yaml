name: order-sync
description: Copy an order to billing, which is down today.
inputs:
  base: {type: string, description: The URL of the demo's service.}
  order_id: {type: string, default: "1001"}
on_failure:
  notify:
    - http: {url: "{{ input.flow_run.input.base }}/alerts"}
steps:
  - id: order
    http: {url: "{{ input.base }}/orders/{{ input.order_id }}"}
    retry: {delays: [300ms, 600ms]}
  - id: invoice
    http: {method: POST, url: "{{ input.base }}/invoices", json: "{{ order.body }}"}
    retry: {max_attempts: 3, delays: [500ms, 1s]}
output: "{{ invoice.body.id }}"
