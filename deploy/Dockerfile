# From the repository's root: docker build -f deploy/Dockerfile -t catchflow .
# Your own image then needs two lines: FROM catchflow, and COPY your project to /flows.
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md worker.py ./
COPY activities activities
COPY workflows workflows
COPY src src
RUN python -m venv /opt/catchflow \
    && /opt/catchflow/bin/pip install --no-cache-dir --constraint requirements.lock ".[otel,sql]"

FROM python:3.13-slim
RUN useradd --uid 10001 --no-log-init --home-dir /tmp --no-create-home catchflow
COPY --from=build /opt/catchflow /opt/catchflow
ENV PATH=/opt/catchflow/bin:$PATH \
    CATCHFLOW_HOME=/tmp/catchflow \
    CATCHFLOW_LOG_FORMAT=json \
    CATCHFLOW_STATUS_HOST=0.0.0.0 \
    CATCHFLOW_STATUS_PORT=9464
USER 10001:10001
WORKDIR /flows
EXPOSE 8080 9464
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(f'http://127.0.0.1:{os.environ[\"CATCHFLOW_STATUS_PORT\"]}/readyz')"]
ENTRYPOINT ["catchflow"]
CMD ["worker", "/flows"]
