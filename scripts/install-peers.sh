#!/bin/sh
# Puts the engines that `make bench` compares with into .tools/peers, apart from Catchflow's environment.
set -eu
cd "$(dirname "$0")/.."
peers=.tools/peers
mkdir -p $peers

.venv/bin/python -m venv $peers/python
$peers/python/bin/pip install --quiet --requirement benchmarks/peers.txt

if ! postgres=$(command -v postgres || ls /usr/lib/postgresql/*/bin/postgres 2>/dev/null | tail -n 1 | grep .); then
    echo "Install PostgreSQL (on Debian: apt-get install postgresql), then run the benchmarks again." >&2
    exit 1
fi
ln -sf "$postgres" $peers/postgres

# Restate's makers publish its server on npm.
if npm install --silent --no-fund --no-audit --prefix $peers/npm @restatedev/restate-server@1.8.1; then
    ln -sf "$PWD"/$peers/npm/node_modules/@restatedev/restate-server-*/bin/restate-server $peers/restate-server
else
    echo "Restate could not be installed with npm, so it will be left out." >&2
fi
touch $peers/installed
