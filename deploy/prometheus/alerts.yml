groups:
  # An on-error flow needs Temporal, a worker and a notifier, so it can't report the loss of one.
  - name: catchflow-unreported
    rules:
      - alert: CatchflowDown
        expr: absent(catchflow_temporal_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Catchflow process can be scraped, so runs may have stopped with no alert.
      - alert: CatchflowTemporalUnreachable
        expr: catchflow_temporal_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't reach Temporal."
      - alert: CatchflowNoWorkerPolling
        expr: max by (task_queue) (catchflow_pollers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker polls {{ $labels.task_queue }}. Runs are accepted, and wait."
      - alert: CatchflowAlertsFailing
        expr: |
          sum by (notifier) (increase(catchflow_notifications_total{result!="delivered"}[15m])) > 0
          unless sum by (notifier) (increase(catchflow_notifications_total{result="delivered"}[15m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Alerts by {{ $labels.notifier }} are not getting through."
      - alert: CatchflowAlertUndelivered
        expr: max by (task_queue, flow) (catchflow_dead_letters{kind="notification"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "An alert about {{ $labels.flow }} was never delivered. See `catchflow dlq list`."

  # Without a run there is no on-error flow.
  - name: catchflow-triggers
    rules:
      - alert: CatchflowTriggerFailing
        expr: |
          sum by (flow, trigger) (increase(catchflow_triggers_total{result=~"unavailable|bad_signature"}[15m])) > 0
          unless sum by (flow, trigger) (increase(catchflow_triggers_total{result="accepted"}[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.trigger }} trigger of {{ $labels.flow }} starts nothing. The log says why."
      - alert: CatchflowTriggerInputRefused
        expr: sum by (flow, trigger) (increase(catchflow_triggers_total{result="bad_input"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.trigger }} trigger of {{ $labels.flow }} got input that can't start it."
      - alert: CatchflowFiringsDropped
        expr: max by (task_queue, flow, reason) (delta(catchflow_dropped_firings[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The schedule of {{ $labels.flow }} {{ $labels.reason }} firings. See `catchflow schedules`."

  - name: catchflow-health
    rules:
      - alert: CatchflowBacklog
        expr: max by (task_queue) (catchflow_backlog_age_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work on {{ $labels.task_queue }} waits over a minute for a worker."
      - alert: CatchflowRunsFailing
        expr: |
          sum by (flow) (rate(catchflow_runs_total{status="failed"}[15m]))
          / sum by (flow) (rate(catchflow_runs_total[15m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the runs of {{ $labels.flow }} fail."
      - alert: CatchflowCircuitOpen
        expr: max by (task_queue, circuit) (catchflow_circuit_open) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The circuit {{ $labels.circuit }} is open."
      - alert: CatchflowDeadLetters
        expr: max by (task_queue, flow, kind) (catchflow_dead_letters{kind!="notification"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Dead letters of {{ $labels.flow }} wait to be replayed or discarded."
      - alert: CatchflowProjectMistakes
        expr: max(catchflow_project_mistakes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A deployed flow file has mistakes. See `catchflow validate`.
