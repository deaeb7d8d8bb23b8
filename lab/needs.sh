#!/usr/bin/env bash
# Fails, naming each one, if this machine lacks something that the lab cannot install for itself.
set -euo pipefail

status=0
lacks() {
	echo "the lab needs $1" >&2
	status=1
}

((EUID == 0)) || lacks "root"
command -v apt-get >/dev/null || lacks "Debian 12"
command -v go >/dev/null || lacks "Go on PATH: see https://go.dev/doc/install"
command -v git >/dev/null || lacks "git on PATH: apt-get install git"
command -v micromamba >/dev/null || lacks "micromamba on PATH: see https://mamba.readthedocs.io"
exit $status
