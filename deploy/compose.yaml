# All of Catchflow on one host: ./make-env.sh && docker compose up --build -d
# Temporal, its UI and Prometheus ask for no password, so ports are published on loopback only.
name: catchflow

x-catchflow: &catchflow
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  stop_grace_period: 90s
  volumes: ["${FLOWS:?Run make-env.sh}:/flows:ro"]
  depends_on:
    namespace: {condition: service_completed_successfully}
    bucket: {condition: service_completed_successfully}

x-settings: &settings
  TEMPORAL_ADDRESS: temporal:7233
  TEMPORAL_NAMESPACE: catchflow
  CATCHFLOW_CONSOLE_URL: http://localhost:8080
  CATCHFLOW_UI_URL: http://localhost:8233
  CATCHFLOW_ENCRYPTION_KEYS: ${CATCHFLOW_ENCRYPTION_KEYS:?Run make-env.sh}
  # Flows reach RabbitMQ with "{{ secrets.BROKER_URL }}".
  CATCHFLOW_SECRET_BROKER_URL: amqp://catchflow:${RABBITMQ_PASSWORD:?Run make-env.sh}@rabbitmq/
  CATCHFLOW_STORE: s3://catchflow
  AWS_ENDPOINT_URL: http://store:8333
  AWS_ALLOW_HTTP: "true"
  AWS_DEFAULT_REGION: us-east-1
  AWS_ACCESS_KEY_ID: catchflow
  AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?Run make-env.sh}

services:
  worker:
    <<: *catchflow
    command: [worker, /flows]
    environment: *settings
    deploy: {replicas: 2}

  api:
    <<: *catchflow
    command: [serve, /flows, --no-worker]
    environment:
      <<: *settings
      CATCHFLOW_HOST: 0.0.0.0
      CATCHFLOW_PORT: "8080"
      CATCHFLOW_OPERATOR_TOKENS: ${CATCHFLOW_OPERATOR_TOKENS:?Run make-env.sh}
    ports: ["127.0.0.1:8080:8080"]

  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Run make-env.sh}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that runs during the first set-up answers on its socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]
      interval: 2s
      retries: 60

  schema:
    image: temporalio/admin-tools:1.31.0
    entrypoint: [sh, /setup/schema.sh]
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD:?Run make-env.sh}
    volumes: ["./temporal:/setup:ro"]
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${POSTGRES_PASSWORD:?Run make-env.sh}
      BIND_ON_IP: 0.0.0.0
      # It can't be changed once there is data.
      NUM_HISTORY_SHARDS: "128"
      DYNAMIC_CONFIG_FILE_PATH: /setup/settings.yaml
    volumes: ["./temporal:/setup:ro"]
    ports: ["127.0.0.1:7233:7233"]
    depends_on:
      schema: {condition: service_completed_successfully}

  namespace:
    image: temporalio/admin-tools:1.31.0
    entrypoint: [sh, /setup/namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: catchflow
    volumes: ["./temporal:/setup:ro"]
    depends_on: [temporal]

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DEFAULT_NAMESPACE: catchflow
      # The browser calls it, with the cookie from signing in to the console.
      TEMPORAL_CODEC_ENDPOINT: http://localhost:8080/codec
      TEMPORAL_CODEC_INCLUDE_CREDENTIALS: "true"
    ports: ["127.0.0.1:8233:8080"]
    depends_on: [temporal]

  rabbitmq:
    image: rabbitmq:4-management
    restart: unless-stopped
    # Its data is filed under its host name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: catchflow
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?Run make-env.sh}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]

  store:
    image: chrislusf/seaweedfs:4.48
    restart: unless-stopped
    command: [server, -dir=/data, -ip.bind=0.0.0.0, -master.volumeSizeLimitMB=1024, -volume.max=0, -s3]
    environment:
      AWS_ACCESS_KEY_ID: catchflow
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?Run make-env.sh}
    volumes: ["store:/data"]

  bucket:
    image: amazon/aws-cli:2.27.0
    entrypoint: [sh, -c, "aws s3api head-bucket --bucket catchflow || aws s3 mb s3://catchflow"]
    environment:
      AWS_ENDPOINT_URL: http://store:8333
      AWS_DEFAULT_REGION: us-east-1
      AWS_ACCESS_KEY_ID: catchflow
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?Run make-env.sh}
      # It waits for the store by trying again.
      AWS_RETRY_MODE: standard
      AWS_MAX_ATTEMPTS: "12"
    depends_on: [store]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Run make-env.sh}
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/catchflow.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/catchflow.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/catchflow.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  postgres:
  rabbitmq:
  store:
  prometheus:
