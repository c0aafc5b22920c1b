apiVersion: v1
kind: ConfigMap
metadata:
  name: catchflow
data:
  TEMPORAL_ADDRESS: temporal-frontend.temporal:7233
  TEMPORAL_NAMESPACE: catchflow
  CATCHFLOW_TASK_QUEUE: catchflow
  CATCHFLOW_STORE: s3://catchflow
  AWS_DEFAULT_REGION: us-east-1
  CATCHFLOW_CONSOLE_URL: https://catchflow.example.com
  CATCHFLOW_SECRETS_DIR: /secrets
  CATCHFLOW_DRAIN: 30s
