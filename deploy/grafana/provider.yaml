apiVersion: 1
providers:
  - {name: catchflow, type: file, options: {path: /etc/grafana/dashboards}}
