#!/bin/sh
# Creates the namespace that TEMPORAL_NAMESPACE names, once Temporal answers. A failed run can be resumed for 30 days.
set -eu

for _ in $(seq 120); do
    if temporal operator namespace describe --namespace "$TEMPORAL_NAMESPACE" >/dev/null 2>&1; then
        exit 0
    fi
    temporal operator namespace create --namespace "$TEMPORAL_NAMESPACE" --retention 720h || true
    sleep 1
done
echo "The namespace $TEMPORAL_NAMESPACE could not be created." >&2
exit 1
