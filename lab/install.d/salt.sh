#!/usr/bin/env bash
# Installs salt-master, salt-api and salt-minion from PyPI, in a virtual environment under $TOOLS.
set -euo pipefail

# Before 3008.2, salt-api's tokens vanish within a minute. flit_core builds the extension's wheel.
packages=(salt==3008.4 CherryPy==18.10.0 flit_core==4.2.0)
venv=${TOOLS:?set TOOLS to the directory for the tools}/salt

if [[ -f $venv/installed && $(<"$venv/installed") == "${packages[*]}" ]]; then
	exit 0
fi

python3 -m venv --clear "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"
mkdir -p "$TOOLS/bin"
ln -sf "$venv"/bin/salt{,-master,-api,-minion,-run} "$TOOLS/bin/"
echo "${packages[*]}" >"$venv/installed"
