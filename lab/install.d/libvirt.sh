#!/usr/bin/env bash
# Installs libvirtd and QEMU, without their system services, and builds a tiny bootable guest into $TOOLS/libvirt.
set -euo pipefail

packages=(libvirt-daemon libvirt-daemon-driver-qemu qemu-system-x86 qemu-utils iproute2
	syslinux syslinux-common mtools fdisk busybox-static dropbear-bin cpio libwrap0)
modules=(virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk
	failover net_failover virtio_net cdrom isofs)
out=${TOOLS:?set TOOLS to the directory for the tools}/libvirt
version=$(sha256sum <"${BASH_SOURCE[0]}")
apt=(apt-get -qq -o DPkg::Lock::Timeout=300 -o APT::Sandbox::User=root)

installed=$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed || true)
if ((installed == ${#packages[@]})) && [[ -f $out/installed && $(<"$out/installed") == "$version" ]]; then
	exit 0
fi

"${apt[@]}" update
DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends "${packages[@]}"

mkdir -p "$out"
out=$(realpath "$out")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
cd "$work"

# These two are unpacked, not installed: one would become this machine's kernel, and the other would start a daemon.
kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')
"${apt[@]}" download "$kernel" openssh-server
dpkg-deb -x "$kernel"_*.deb kernel
dpkg-deb -x openssh-server_*.deb openssh
install -D openssh/usr/sbin/sshd "$out/sshd"

mkdir -p root/{bin,dev,etc/dropbear,modules,proc,seed,sys}
cp /bin/busybox /usr/sbin/dropbear root/bin/
ldd /usr/sbin/dropbear | grep -o '/[^ ]*' | xargs cp -L --parents -t root
dropbearkey -t ed25519 -f root/etc/dropbear/dropbear_ed25519_host_key >/dev/null
for module in "${modules[@]}"; do
	find kernel -name "$module.ko" -exec cp {} root/modules/ \;
done
cat >root/init <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
for module in ${modules[*]}; do
	insmod /modules/\$module.ko
done
INIT
cat >>root/init <<'INIT'
# The cloud-init disk is found by its label, as cloud-init finds it, and served on port 80 for tests to read.
mount -t iso9660 -o ro "$(findfs LABEL=cidata)" /seed
httpd -h /seed
dropbear
# The address is 10 and the last three bytes of the MAC, so the lab needs no DHCP server to know it.
if IFS=: read -r _ _ _ a b c </sys/class/net/eth0/address; then
	ip address add "10.$((0x$a)).$((0x$b)).$((0x$c))/8" dev eth0
	ip link set eth0 up
fi
exec sleep 1000000
INIT
chmod +x root/init
(cd root && find . | cpio --quiet -o -H newc) | gzip -1 >initrd
cat >syslinux.cfg <<'CFG'
default guest
label guest
	linux vmlinuz
	initrd initrd
	append console=ttyS0 quiet mitigations=off cryptomgr.notests no_timer_check
CFG

truncate -s 32M disk.raw
echo 'start=2048, type=e, bootable' | sfdisk -q disk.raw
dd if=/usr/lib/syslinux/mbr/mbr.bin of=disk.raw conv=notrunc status=none
mformat -i disk.raw@@1M -T 63488 -h 16 -s 63 -H 2048 ::
cp kernel/boot/vmlinuz-* vmlinuz
mcopy -i disk.raw@@1M vmlinuz initrd syslinux.cfg ::
syslinux --offset $((1024 * 1024)) --install disk.raw
qemu-img convert -f raw -O qcow2 disk.raw "$out/guest.qcow2"
echo "$version" >"$out/installed"
