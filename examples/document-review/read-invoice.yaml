# Run `catchflow dev .`, upload a file to /api/uploads, and give the answer as `scan`. The reader calls that server back.
name: read-invoice
description: Have an invoice read, then book it, ask a person to correct it, or turn it down.
inputs:
  scan: {type: object}
steps:
  - id: job
    http:
      method: POST
      connection: ocr
      url: /jobs
      files: {scan: "{{ input.scan }}"}
      form: {callback: "{{ callback_url('read') }}"}
  - id: reading
    wait_for: {event: read, schema: {type: object, required: [total, confidence]}}
    timeout: 10m
    # Callbacks get lost, so ask instead.
    on_error:
      when: {code: timeout}
      steps:
        - id: poll
          repeat: {until: "{{ asked.body.done }}", every: [5s, 1m]}
          timeout: 2h
          steps: [{id: asked, http: {connection: ocr, url: "/jobs/{{ job.body.id }}"}}]
      fallback: "{{ poll.last.body }}"
  - id: total
    switch:
      - when: "{{ reading.confidence >= 0.9 }}"
        steps: [{set: "{{ reading.total }}"}]
      - when: "{{ reading.confidence >= 0.5 }}"
        steps:
          - id: review
            approval:
              message: "Check the total of {{ input.scan.name }}"
              fields: {total: {type: number, minimum: 0, default: "{{ reading.total }}"}}
          - set: "{{ review.values.total }}"
      - steps: [{return: {booked: false, reason: unreadable}}]
  - id: booking
    http: {method: POST, connection: erp, url: /invoices, json: {total: "{{ total }}"}}
output: {booked: true, total: "{{ total }}"}
