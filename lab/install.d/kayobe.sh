#!/usr/bin/env bash
# Installs Kayobe's inventory and filters, with the newest ansible-core that this Kayobe supports. Kayobe's other
# requirements are left out, since only its own commands and playbooks need them.
set -euo pipefail

version=18.6.0
venv=$TOOLS/kayobe
[[ -e $venv/installed-$version ]] && exit

python3 -m venv --clear "$venv"
install=("$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile)
"${install[@]}" ansible-core==2.18.19 netaddr==1.3.0
"${install[@]}" --no-deps "kayobe==$version"
touch "$venv/installed-$version"
