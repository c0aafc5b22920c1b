# For `promtool test rules`: each case names every alert that fires.
rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - name: a healthy deployment, whose notifier needs a retry now and then
    interval: 1m
    input_series:
      - {series: catchflow_temporal_up, values: 1x90}
      - {series: 'catchflow_pollers{task_queue="q"}', values: 2x90}
      - {series: 'catchflow_runs_total{flow="f", status="completed"}', values: 0+100x90}
      - {series: 'catchflow_runs_total{flow="f", status="failed"}', values: 0+1x90}
      - {series: 'catchflow_notifications_total{notifier="http", result="retrying"}', values: 0+1x90}
      - {series: 'catchflow_notifications_total{notifier="http", result="delivered"}', values: 0+1x90}
      - {series: 'catchflow_triggers_total{flow="f", trigger="webhook", result="accepted"}', values: 0+1x90}
      - {series: 'catchflow_triggers_total{flow="f", trigger="webhook", result="bad_signature"}', values: 0+1x90}
      - {series: 'catchflow_dropped_firings{task_queue="q", flow="f", reason="skipped"}', values: 7x90}
    promql_expr_test:
      - {expr: &firing 'group by (alertname) (ALERTS{alertstate="firing"})', eval_time: 80m, exp_samples: []}

  - name: nothing is left to scrape
    interval: 1m
    input_series:
      - {series: catchflow_temporal_up, values: 1x5 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="CatchflowDown"}', value: 1}]}

  - name: all else that can go wrong
    interval: 1m
    input_series:
      - {series: catchflow_temporal_up, values: 0x90}
      - {series: catchflow_project_mistakes, values: 1x90}
      - {series: 'catchflow_pollers{task_queue="q"}', values: 0x90}
      - {series: 'catchflow_backlog_age_seconds{task_queue="q"}', values: 0+60x90}
      - {series: 'catchflow_circuit_open{task_queue="q", circuit="c"}', values: 1x90}
      - {series: 'catchflow_dead_letters{task_queue="q", flow="f", kind="item"}', values: 1x90}
      - {series: 'catchflow_dead_letters{task_queue="q", flow="f", kind="notification"}', values: 1x90}
      - {series: 'catchflow_runs_total{flow="f", status="failed"}', values: 0+1x90}
      - {series: 'catchflow_notifications_total{notifier="http", result="retrying"}', values: 0+1x90}
      - {series: 'catchflow_notifications_total{notifier="http", result="delivered"}', values: 0x90}
      - {series: 'catchflow_triggers_total{flow="f", trigger="amqp", result="unavailable"}', values: 0+6x90}
      - {series: 'catchflow_triggers_total{flow="f", trigger="webhook", result="bad_input"}', values: 0+1x90}
      - {series: 'catchflow_dropped_firings{task_queue="q", flow="f", reason="skipped"}', values: 0+1x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="CatchflowTemporalUnreachable"}', value: 1}
          - {labels: '{alertname="CatchflowNoWorkerPolling"}', value: 1}
          - {labels: '{alertname="CatchflowAlertsFailing"}', value: 1}
          - {labels: '{alertname="CatchflowAlertUndelivered"}', value: 1}
          - {labels: '{alertname="CatchflowTriggerFailing"}', value: 1}
          - {labels: '{alertname="CatchflowTriggerInputRefused"}', value: 1}
          - {labels: '{alertname="CatchflowFiringsDropped"}', value: 1}
          - {labels: '{alertname="CatchflowBacklog"}', value: 1}
          - {labels: '{alertname="CatchflowRunsFailing"}', value: 1}
          - {labels: '{alertname="CatchflowCircuitOpen"}', value: 1}
          - {labels: '{alertname="CatchflowDeadLetters"}', value: 1}
          - {labels: '{alertname="CatchflowProjectMistakes"}', value: 1}
