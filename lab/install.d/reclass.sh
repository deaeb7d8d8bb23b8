#!/usr/bin/env bash
# Installs Debian's reclass, and reclass-rs from PyPI. Both can be imported in the virtual environment $TOOLS/reclass.
set -euo pipefail

packages=(reclass-rs==0.11.0)
venv=${TOOLS:?set TOOLS to the directory for the tools}/reclass

if [[ -x /usr/bin/reclass && -f $venv/installed && $(<"$venv/installed") == "${packages[*]}" ]]; then
	exit 0
fi

apt-get -qq -o DPkg::Lock::Timeout=300 update
DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qy --no-install-recommends \
	'reclass=1.7.0-*' python3-venv
/usr/bin/python3 -m venv --clear --system-site-packages "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"

# Use a wrapper script, because Python does not find its virtual environment when it is started through an outside
# symlink.
mkdir -p "$TOOLS/bin"
printf '#!/bin/sh\nexec "%s/bin/python" "$@"\n' "$venv" >"$TOOLS/bin/reclass-python"
chmod +x "$TOOLS/bin/reclass-python"
echo "${packages[*]}" >"$venv/installed"
