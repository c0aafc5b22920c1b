name: charge
description: Charge for an order exactly once, even if the answer is lost.
inputs:
  order: {type: string}
  amount: {type: number}
steps:
  - id: charge
    http:
      method: POST
      connection: payments
      url: /charges
      json: {order: "{{ input.order }}", amount: "{{ input.amount }}"}
    in_doubt:
      steps:
        - id: found
          http: {connection: payments, url: /charges, query: {order: "{{ input.order }}"}}
      happened: "{{ found.body is not empty }}"
      output: {body: "{{ found.body[0] }}"}
output: "{{ charge.body.id }}"
