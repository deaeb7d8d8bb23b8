#!/usr/bin/env bash
# Installs the tools for testing deploy/: systemd-nspawn from Debian, Compose from conda-forge, and the version of nfpm
# that the Makefile uses.
set -euo pipefail

compose=docker-compose=5.5.1
prefix=${TOOLS:?set TOOLS to the directory for the tools}/compose
mkdir -p "$TOOLS/bin"

nfpm=$(sed -n 's/^NFPM .* go run //p' "$(dirname "${BASH_SOURCE[0]}")/../../Makefile")
GOBIN=$TOOLS/bin GOWORK=off CGO_ENABLED=0 go install "$nfpm" &

if ! command -v systemd-nspawn >/dev/null; then
	apt=(apt-get -qq -o DPkg::Lock::Timeout=300 -o APT::Sandbox::User=root)
	"${apt[@]}" update
	DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends systemd-container
fi

if [[ ! -f $prefix/installed || $(<"$prefix/installed") != "$compose" ]]; then
	rm -rf "$prefix"
	micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$compose"
	ln -sf "$prefix/bin/docker-compose" "$TOOLS/bin/"
	echo "$compose" >"$prefix/installed"
fi
wait $!
