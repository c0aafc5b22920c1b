#!/bin/sh
# Writes .env beside compose.yaml, with new passwords and keys. It never replaces one: that would lose the key.
set -euC
cd "$(dirname "$0")"
umask 077
random() { head -c 24 /dev/urandom | od -An -tx1 | tr -d ' \n'; }

cat >.env <<END
FLOWS=../src/catchflow/starter
CATCHFLOW_OPERATOR_TOKENS=$(random)
CATCHFLOW_ENCRYPTION_KEYS=first:$(head -c 32 /dev/urandom | base64)
POSTGRES_PASSWORD=$(random)
RABBITMQ_PASSWORD=$(random)
STORE_PASSWORD=$(random)
GRAFANA_PASSWORD=$(random)
END
echo "Wrote $PWD/.env. Keep a copy: without its encryption key, no run can be read."
