#!/usr/bin/env bash
# Installs each release of Salt that muster supports from PyPI, in a virtual environment $TOOLS/salt-<release>.
set -euo pipefail

: "${TOOLS:?set TOOLS to the directory for the tools}"

install() {
	local version=$1
	local venv=$TOOLS/salt-${version%.*}
	# flit_core builds the extension's wheel.
	local packages=("salt==$version" CherryPy==18.10.0 flit_core==4.2.0)
	if [[ $version == 3007.1 ]]; then # this release's package declares no dependencies
		packages+=(cryptography distro Jinja2 jmespath looseversion msgpack packaging psutil
			pycryptodomex PyYAML pyzmq requests tornado)
	fi
	if [[ -f $venv/installed && $(<"$venv/installed") == "${packages[*]}" ]]; then
		return
	fi
	python3 -m venv --clear "$venv"
	"$venv/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"
	echo "${packages[*]}" >"$venv/installed"
}

# 3007.1 is included because it rejects arguments that later minions accept. 3008 must be at least 3008.2: in earlier
# versions, salt-api loses its tokens within a minute.
installing=()
for version in 3006.27 3007.1 3008.4; do
	install "$version" &
	installing+=($!)
done
for pid in "${installing[@]}"; do
	wait "$pid"
done
mkdir -p "$TOOLS/bin"
ln -sf "$TOOLS"/salt-3008/bin/salt{,-master,-api,-minion,-run} "$TOOLS/bin/"
