#!/usr/bin/env bash
# Installs Debian's Chromium for the dashboard tests. The version is not pinned, because Debian keeps only the newest.
set -euo pipefail

command -v chromium >/dev/null && exit

apt=(apt-get -qq -o DPkg::Lock::Timeout=300 -o APT::Sandbox::User=root)
"${apt[@]}" update
DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends chromium
