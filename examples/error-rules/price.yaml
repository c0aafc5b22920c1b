name: price
description: Look a price up, with a different answer to each way of failing.
inputs:
  sku: {type: string}
messages:
  unauthorized: The shop's token has expired.
steps:
  - id: live
    http: {connection: shop, url: "/prices/{{ input.sku }}"}
    retry: quick
    on_error:
      - {when: {status: 404}, fallback: {body: {price: null}}}
      - {when: {status: [401, 403]}, then: abort}
      - when: {type: [partner, timeout, connection]}
        steps: [{log: "Using the catalogue: {{ error.message }}"}]
        then: continue
  - id: listed
    if: "{{ live is empty }}"
    then:
      - id: catalogue
        http: {connection: shop, url: "/catalogue/{{ input.sku }}"}
output: "{{ (live or listed).body.price }}"
