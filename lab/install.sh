#!/usr/bin/env bash
# Installs the lab's peers on Debian 12. It needs root, and does nothing where they are installed already.
set -euo pipefail

export TOOLS=${MUSTER_LAB_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/muster-lab}
mkdir -p "$TOOLS/bin"
scripts=$(dirname "${BASH_SOURCE[0]}")/install.d

if ! python3 -c 'import ensurepip' 2>/dev/null; then
	apt-get -qq -o DPkg::Lock::Timeout=300 update
	DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends python3-venv
fi

# Salt takes minutes on one core and needs no apt, so it goes beside the others.
echo "lab: salt"
bash "$scripts/salt.sh" &
for script in "$scripts"/*.sh; do
	if [[ $script != */salt.sh ]]; then
		echo "lab: $(basename "$script" .sh)"
		bash "$script"
	fi
done
wait $!
