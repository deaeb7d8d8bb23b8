#!/usr/bin/env bash
# Installs the lab's peers on Debian 12. It needs root, and does nothing where they are installed already.
set -euo pipefail

export TOOLS=${MUSTER_LAB_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/muster-lab}
mkdir -p "$TOOLS/bin"
for script in "$(dirname "${BASH_SOURCE[0]}")"/install.d/*.sh; do
	echo "lab: $(basename "$script" .sh)"
	bash "$script"
done
