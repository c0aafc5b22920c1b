global:
  scrape_interval: 15s
  evaluation_interval: 15s

# Firing alerts show at /alerts. To be paged, add your Alertmanager under `alerting`.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: catchflow
    dns_sd_configs:
      - {names: [worker, api], type: A, port: 9464, refresh_interval: 15s}
