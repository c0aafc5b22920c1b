name: report
description: A custom on-error flow that opens a ticket.
roles: [on_error]
steps:
  - http:
      method: POST
      connection: shop
      url: /tickets
      json: {title: "{{ input.flow_run.flow }}: {{ input.flow_run.error.message }}"}
    retry: deliver
