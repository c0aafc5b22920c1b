name: report-failure
description: Runs once for each failed run, with that run's record as its input.
roles: [on_error]
steps:
  - log: "{{ input.flow_run.flow }} failed: {{ input.flow_run.error.message }}"
