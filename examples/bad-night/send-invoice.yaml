name: send-invoice
description: Have billing send one invoice. Many of these run each night.
inputs:
  email: {type: string}
steps:
  - id: invoice
    http: {method: POST, connection: billing, url: /invoices, json: {email: "{{ input.email }}"}}
    # Billing drops repeats by their Idempotency-Key.
    retry: {delays: [1s]}
output: "{{ invoice.body.id }}"
