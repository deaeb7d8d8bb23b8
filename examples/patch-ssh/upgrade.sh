#!/bin/sh
# Upgrades a Debian or Ubuntu host, and tells muster whether anything changed and whether a reboot is due.
set -eu
export DEBIAN_FRONTEND=noninteractive

before=$(dpkg-query --show)
apt-get --option APT::Update::Error-Mode=any update # by default, a mirror that is down gives only a warning
apt-get --yes --option DPkg::Lock::Timeout=300 --option Dpkg::Options::=--force-confold dist-upgrade
if [ "$(dpkg-query --show)" = "$before" ]; then
	echo changed=false >>"$MUSTER_OUTPUT"
fi

# Debian does not always write /run/reboot-required, so also compare the running kernel with the newest one.
newest=$(linux-version list | linux-version sort | tail -n 1)
if [ -e /run/reboot-required ] || [ "${newest:-$(uname -r)}" != "$(uname -r)" ]; then
	echo reboot_required=true >>"$MUSTER_OUTPUT"
else
	echo reboot_required=false >>"$MUSTER_OUTPUT"
fi
