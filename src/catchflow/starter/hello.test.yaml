# Cases for hello.yaml. Run them with `catchflow test`.
cases:
  - name: greets by name
    input: {name: Ada}
    # mocks: {send: [503, 503, 200]}    # what each attempt of a step meets
    expect: {status: completed, output: "Hello, Ada!", alerts: 0}
  - name: fails and alerts when there is nobody to greet
    input: {name: nobody}
    expect:
      error: {step: refuse, code: no_name}
      alerts: 1
