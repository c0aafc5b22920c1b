# Start it with `catchflow start remind --id invoice-7 --input '{"invoice": "7", "due": "2030-01-31"}'`.
# When the money comes: `catchflow send invoice-7 paid`.
name: remind
description: Until an invoice is paid, send a reminder at 9:00 on its due date and then weekly, three at most.
inputs:
  invoice: {type: string}
  due: {type: string, format: date}
steps:
  - id: chase
    repeat:
      state: "{{ input.due }}"
      next: "{{ state | shift('1w') }}"
      until: "{{ not paid_error or index == 2 }}"
    steps:
      - id: paid
        wait_for: {event: paid, until: "{{ (state ~ 'T09:00') | to_time(zone='Europe/Berlin') }}"}
        on_error:
          when: {code: timeout}
          then: continue
          steps:
            - id: reminder
              http:
                method: POST
                connection: billing
                url: "/invoices/{{ input.invoice }}/reminders"
                json: {level: "{{ index + 1 }}"}
    output: "{{ not paid_error }}"
output: {paid: "{{ chase.last }}"}
