cases:
  - name: it is paid after the first reminder
    now: 2026-03-23T08:00:00Z
    input: {invoice: "7", due: 2026-03-24}
    mocks: {"paid[1]": {output: {}}, reminder: 201}
    expect: {output: {paid: true}, calls: {reminder: [{json: {level: 1}}]}, waits: [1d]}
  - name: reminders stay at 9:00 when the clocks change
    now: 2026-03-23T08:00:00Z
    input: {invoice: "7", due: 2026-03-24}
    mocks: {reminder: 201}
    expect: {output: {paid: false}, calls: {reminder: 3}, waits: [1d, 6d23h, 7d]}
