cases:
  - name: the first run starts at yesterday's midnight in Berlin
    now: 2026-03-30T00:00:00Z
    mocks:
      page:
        - {body: {orders: [{id: 1}, {id: 2}], next: abc}}
        - {body: {orders: [{id: 3}], next: null}}
      copy: 200
    expect:
      output: {since: "2026-03-29T00:00:00+01:00", copied: 3}
      variables: {orders-watermark: "2026-03-30T00:00:00.000Z"}
  - name: an outage leaves the watermark where it was
    variables: {orders-watermark: "2026-03-01T00:00:00Z"}
    mocks: {page: {body: {orders: [{id: 1}], next: null}}, copy: 503}
    expect: {status: failed, variables: {orders-watermark: "2026-03-01T00:00:00Z"}}
