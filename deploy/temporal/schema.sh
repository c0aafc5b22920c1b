#!/bin/sh
# Creates Temporal's two databases, or brings them up to the image's version.
set -eu

for pair in temporal:temporal temporal_visibility:visibility; do
    tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db ${pair%:*}"
    update="$tool update-schema -d /etc/temporal/schema/postgresql/v12/${pair#*:}/versioned"
    $update || { $tool create && $tool setup-schema -v 0.0 && $update; }
done
