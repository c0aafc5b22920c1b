cases:
  - name: an unknown product has no price
    input: {sku: a}
    mocks: {live: 404}
    expect: {status: completed_with_errors, output: null, waits: []}
  - name: an outage falls back on the catalogue
    input: {sku: a}
    mocks: {live: 503, catalogue: {body: {price: 9}}}
    expect: {output: 9, waits: [200ms, 1s], alerts: 0}
  - name: an expired token stops the run
    input: {sku: a}
    mocks: {live: 401}
    expect: {error: {category: critical, message: The shop's token has expired.}, alerts: 1}
