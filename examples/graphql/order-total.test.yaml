cases:
  - name: throttling is waited out
    input: {id: "7"}
    mocks:
      answer:
        - &throttled {body: {errors: [{message: Throttled, extensions: {code: THROTTLED}}]}}
        - *throttled
        - {body: {data: {order: {total: 120}}}}
    expect: {output: 120, waits: [1s, 2s]}
  - name: any other error fails at once
    input: {id: "7"}
    mocks: {answer: {body: {errors: [{message: No such order}]}}}
    expect: {error: {code: graphql, message: No such order}, waits: []}
