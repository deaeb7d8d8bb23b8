#!/usr/bin/env bash
# Unpacks Debian's Prometheus into $TOOLS/bin. Installing the package would also start a server on every address.
set -euo pipefail

bin=${TOOLS:?set TOOLS to the directory for the tools}/bin
[[ -x $bin/prometheus ]] && exit

unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
cd "$unpacked"
apt=(apt-get -qq -o DPkg::Lock::Timeout=300 -o APT::Sandbox::User=root)
"${apt[@]}" update
"${apt[@]}" download prometheus
dpkg-deb --extract prometheus_*.deb .
install -D usr/bin/prometheus "$bin/prometheus"
