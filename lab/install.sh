#!/usr/bin/env bash
# Installs the programs that the lab tests against, on Debian 12. It needs root, and skips what is already installed.
set -euo pipefail

"$(dirname "${BASH_SOURCE[0]}")/needs.sh"

export TOOLS=${MUSTER_LAB_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/muster-lab}
mkdir -p "$TOOLS/bin"
scripts=$(dirname "${BASH_SOURCE[0]}")/install.d

if ! python3 -c 'import ensurepip' 2>/dev/null; then
	apt-get -qq -o DPkg::Lock::Timeout=300 update
	DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends python3-venv
fi

# Installing Salt takes minutes on one core and does not use apt, so it runs in parallel with the other scripts.
echo "lab: salt"
bash "$scripts/salt.sh" &
for script in "$scripts"/*.sh; do
	if [[ $script != */salt.sh ]]; then
		echo "lab: $(basename "$script" .sh)"
		bash "$script"
	fi
done
wait $!
