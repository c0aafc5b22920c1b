#!/bin/sh
# Puts Prometheus's checker at .tools/bin/promtool. Debian's package is unpacked: installed, it would start a server.
set -eu
cd "$(dirname "$0")/.."
mkdir -p .tools/bin .tools/prometheus

if found=$(command -v promtool); then
    ln -sf "$found" .tools/bin/promtool
    exit
fi
if ! command -v apt-get >/dev/null; then
    echo "Install promtool, which comes with Prometheus, then run the tests again." >&2
    exit 1
fi
[ "$(id -u)" = 0 ] && sudo="" || sudo="sudo"
apt-cache show prometheus >/dev/null 2>&1 || $sudo apt-get update -qq
# Newer releases give it a package of its own.
apt-cache show promtool 2>/dev/null | grep -q . && package=promtool || package=prometheus
cd .tools/prometheus
apt-get download -qq "$package" || { $sudo apt-get update -qq && apt-get download -qq "$package"; }
dpkg-deb --extract ./*.deb .
rm ./*.deb
ln -sf ../prometheus/usr/bin/promtool ../bin/promtool
