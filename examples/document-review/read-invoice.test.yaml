cases:
  - name: a clear reading is booked
    input: &input {scan: {path: uploads/a.pdf, name: a.pdf}}
    mocks: {job: {body: {id: 7}}, reading: {output: {total: 120, confidence: 0.97}}, booking: 201}
    expect: {output: {booked: true, total: 120}}
  - name: a person corrects a doubtful one
    input: *input
    mocks:
      job: {body: {id: 7}}
      reading: {output: {total: 720, confidence: 0.6}}
      review: {values: {total: 120}}
      booking: 201
    expect: {calls: {booking: [{json: {total: 120}}]}}
  - name: without a callback it polls, and turns down what is unreadable
    input: *input
    mocks:
      job: {body: {id: 7}}
      asked: [{body: {done: false}}, {body: {done: true, total: 0, confidence: 0.1}}]
    expect: {output: {booked: false, reason: unreadable}, waits: [10m, 5s]}
