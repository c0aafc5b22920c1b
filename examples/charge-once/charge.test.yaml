cases:
  - name: a charge whose answer was lost is not made again
    input: &order {order: A-7, amount: 120}
    mocks: {charge: timeout, found: {body: [{id: ch_1}]}}
    expect: {output: ch_1, calls: {charge: 1, found: 1}, waits: [5s]}
  - name: a charge that never arrived is sent again
    input: *order
    mocks: {charge: [timeout, {body: {id: ch_2}}], found: {body: []}}
    expect: {output: ch_2, calls: {charge: 2, found: 1}}
  - name: nothing is guessed while the check fails
    input: *order
    mocks: {charge: timeout, found: 403}
    expect: {error: {step: charge, outcome_unknown: true}, calls: {charge: 1}}
