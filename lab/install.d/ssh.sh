#!/usr/bin/env bash
# Installs OpenSSH's client and pssh, and puts what the lab's SSH hosts run into $TOOLS/ssh. Run libvirt.sh first: it
# provides busybox, QEMU and the guest.
set -euo pipefail

packages=(openssh-client pssh)
out=${TOOLS:?set TOOLS to the directory for the tools}/ssh
version=$(cat "${BASH_SOURCE[0]}" "$TOOLS/libvirt/installed" | sha256sum)
apt=(apt-get -qq -o DPkg::Lock::Timeout=300 -o APT::Sandbox::User=root)

installed=$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed || true)
if ((installed == ${#packages[@]})) && [[ -f $out/installed && $(<"$out/installed") == "$version" ]]; then
	exit 0
fi

"${apt[@]}" update
DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends "${packages[@]}"

# Only root may enter the directory, because it holds a setuid sudo.
rm -rf "$out"
install -d -m 700 "$out"
out=$(realpath "$out")
guest=$(realpath "$TOOLS/libvirt/guest.qcow2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# These packages are only unpacked, so that this machine gets neither a daemon nor sudo.
"${apt[@]}" download openssh-server sudo
for package in *.deb; do
	dpkg-deb -x "$package" parts
done
mv parts/usr "$out/"

qemu-img convert -O raw "$guest" disk.raw
mcopy -i disk.raw@@1M ::vmlinuz ::initrd "$out/"
echo "$version" >"$out/installed"
