name: order-total
description: Ask a GraphQL API, which reports throttling and other errors inside a 200.
inputs:
  id: {type: string}
steps:
  - id: answer
    http:
      method: POST
      connection: shop
      url: /graphql
      json:
        query: "query ($id: ID!) { order(id: $id) { total } }"
        variables: {id: "{{ input.id }}"}
    expect:
      - that: "{{ 'THROTTLED' not in output.body.errors | default([]) | map(attribute='extensions.code', default='') }}"
        code: throttled
        message: The shop is throttling us.
        retryable: true
      - that: "{{ output.body.errors | default([]) is empty }}"
        code: graphql
        message: "{{ output.body.errors[0].message }}"
    retry: {max_attempts: 5, initial: 1s, backoff: 2}
output: "{{ answer.body.data.order.total }}"
