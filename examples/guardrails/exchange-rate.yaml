name: exchange-rate
description: Ask a paid service, one run per currency at a time, and ride out its outages.
inputs:
  currency: {type: string, default: EUR}
concurrency: {limit: 1, key: "{{ input.currency }}", on_limit: queue}
pause_after: 20
steps:
  - id: rate
    http: {connection: rates, url: "/rates/{{ input.currency }}"}
    retry: none
    cost: 1
    on_error: {when: {type: [partner, timeout, connection]}, cached: 1h}
output: "{{ rate.body }}"
