name: refund
description: Pay a refund, and ask a person first if it is large.
inputs:
  amount: {type: number, exclusiveMinimum: 0}
steps:
  - if: "{{ input.amount > 100 }}"
    then:
      - id: ask
        approval:
          message: "Refund {{ input.amount }}?"
          notify: [{slack: {url: "{{ secrets.SLACK_URL }}"}}]
        timeout: 2d
  - id: pay
    http:
      method: POST
      connection: shop
      url: /refunds
      json: {amount: "{{ input.amount }}", approved_by: "{{ ask.by | default(none) }}"}
