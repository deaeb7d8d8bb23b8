#!/usr/bin/env bash
# Installs etcd, kube-apiserver, kube-controller-manager and kubectl from conda-forge, under $TOOLS. It needs micromamba.
set -euo pipefail

packages=(etcd=3.4.16 kubernetes-server=1.34.3 kubernetes-client=1.34.3)
prefix=${TOOLS:?set TOOLS to the directory for the tools}/kubernetes

if [[ -f $prefix/installed && $(<"$prefix/installed") == "${packages[*]}" ]]; then
	exit 0
fi

if ! command -v micromamba >/dev/null; then
	echo "cannot install the Kubernetes programs: micromamba is not on PATH; install micromamba first" >&2
	exit 1
fi
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
mkdir -p "$TOOLS/bin"
ln -sf "$prefix"/bin/{etcd,kube-apiserver,kube-controller-manager,kubectl} "$TOOLS/bin/"
echo "${packages[*]}" >"$prefix/installed"
