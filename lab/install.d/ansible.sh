#!/usr/bin/env bash
# Installs ansible-core. The lab uses it to check muster's inventory reader, --limit patterns and reclass drop-in.
set -euo pipefail

version=2.19.3
venv=$TOOLS/ansible
[[ -e $venv/installed-$version ]] && exit

python3 -m venv --clear "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile "ansible-core==$version"
ln -sf "$venv"/bin/ansible{,-inventory,-playbook} "$TOOLS/bin"
touch "$venv/installed-$version"
