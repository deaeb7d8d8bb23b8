#!/usr/bin/env bash
# Installs libvirtd and QEMU, without their system services, and builds two bootable guests into $TOOLS/libvirt.
set -euo pipefail

packages=(libvirt-daemon libvirt-daemon-driver-qemu qemu-system-x86 qemu-utils ovmf iproute2
	syslinux syslinux-common mtools fdisk e2fsprogs busybox-static dropbear-bin cpio libwrap0 dnsmasq-base gpg gpg-agent)
# The packages that cloud-init needs in order to read and apply its configuration disk.
cloud=(cloud-init python3{,.11}-minimal libpython3.11-{minimal,stdlib} util-linux
	python3-{yaml,jinja2,markupsafe,configobj,six,jsonpatch,json-pointer,netifaces,serial}
	python3-{requests,urllib3,idna,chardet,certifi}
	libc6 libcrypt1 libssl3 libexpat1 libffi8 libyaml-0-2 libblkid1 libuuid1 libbz2-1.0 liblzma5 zlib1g)
modules=(virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk
	failover net_failover virtio_net cdrom isofs button evdev virtio_console)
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

# These packages are only unpacked. Installing them would replace this machine's kernel and boot loader, or start
# daemons.
kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')
"${apt[@]}" download "$kernel" openssh-server systemd-boot-efi qemu-guest-agent "${cloud[@]}"
for package in "$kernel" openssh-server systemd-boot-efi qemu-guest-agent; do
	dpkg-deb -x "$package"_*.deb parts
done
install -D parts/usr/sbin/sshd "$out/sshd"

mkdir -p root/{bin,cloud,dev,etc/dropbear,etc/acpi/PWRF,modules,proc,sys}
cp /bin/busybox /usr/sbin/dropbear root/bin/
ldd /usr/sbin/dropbear | grep -o '/[^ ]*' | xargs cp -L --parents -t root
dropbearkey -t ed25519 -f root/etc/dropbear/dropbear_ed25519_host_key >/dev/null
for module in "${modules[@]}"; do
	find parts -name "$module.ko" -exec cp {} root/modules/ \;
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
# The IP address is 10.X.Y.Z, from the last three bytes of the MAC address, so the lab needs no DHCP server.
if IFS=: read -r _ _ _ a b c </sys/class/net/eth0/address; then
	ip address add "10.$((0x$a)).$((0x$b)).$((0x$c))/8" dev eth0
	ip link set eth0 up
	# On a network that has a DHCP server, each boot asks as a new client, as a newly installed system does.
	udhcpc -f -T 1 -t 30 -n -q -s /etc/on-lease -C -x "0x3d:ff$(tr -d - </proc/sys/kernel/random/uuid)" >/dev/null 2>&1 &
fi
acpid -d >/dev/null 2>&1 &
if mount -t ext4 /dev/vda2 /cloud 2>/dev/null; then
	for dir in dev proc sys; do
		mount -o bind /$dir /cloud/$dir
	done
	chroot /cloud /bin/sh /boot.sh
else
	dropbear
fi
exec sleep 1000000
INIT
cat >root/etc/on-lease <<'SH'
#!/bin/sh
[ "$1" != bound ] || ip address add "$ip/$mask" dev "$interface"
SH
printf '%s\n' '#!/bin/sh' 'echo The power button was pressed. >/dev/console' 'poweroff -f' >root/etc/acpi/PWRF/00000080
chmod +x root/init root/etc/on-lease root/etc/acpi/PWRF/*
(cd root && find . | cpio --quiet -o -H newc) | gzip -1 >initrd

# The second guest has a root file system with Debian's cloud-init, which reads its data only from the guest's disks.
for package in "${cloud[@]}"; do
	dpkg-deb -x "$package"_*.deb cloud
done
rm -r cloud/usr/share/{doc,man} cloud/usr/lib/*/gconv
mkdir -p cloud/{dev,proc,sys,run,tmp,root,var/log,etc/network/interfaces.d}
cp root/bin/* /usr/lib/dropbear/dropbearconvert parts/usr/sbin/qemu-ga cloud/bin/
cp -r root/etc cloud/
ldd /usr/sbin/dropbear parts/usr/sbin/qemu-ga | grep -o '\s/[^ ]*' | sort -u | xargs cp -Ln --parents -t cloud
chroot cloud /bin/busybox --install -s /bin
echo 'root:*:0:0::/root:/bin/sh' >cloud/etc/passwd
echo 'root:*:0:' >cloud/etc/group
cat >cloud/etc/cloud/cloud.cfg <<'CFG'
datasource_list: [NoCloud, ConfigDrive]
cloud_init_modules: [set_hostname, write_files, ssh, salt_minion]
disable_root: false
system_info: {distro: debian, network: {renderers: [eni]}}
CFG
cat >cloud/first-boot.py <<'PYTHON'
# Run both cloud-init stages in one process, because an emulated guest spends most of each stage on imports.
from cloudinit.cmd.main import main
main(["cloud-init", "init", "--local"])
main(["cloud-init", "init"])
PYTHON
cat >cloud/boot.sh <<'SH'
python3 /first-boot.py
# Dropbear stands in for OpenSSH, so it serves the host key that cloud-init has installed for OpenSSH.
key=/etc/ssh/ssh_host_ed25519_key
[ ! -f $key ] || dropbearconvert openssh dropbear $key /etc/dropbear/dropbear_ed25519_host_key
qemu-ga --daemonize --path /dev/vport* --statedir /run --pidfile /run/qemu-ga.pid
dropbear -E
SH
# Stub out the package, service and network commands. cloud-init still writes its files, but it does not install or
# restart Salt, and does not reconfigure the network.
touch cloud/etc/network/interfaces
for program in usr/bin/service sbin/{ifquery,ifup,ifdown}; do
	echo '#!/bin/sh' | install /dev/stdin "cloud/$program"
done
install /dev/stdin cloud/usr/bin/apt-get <<'SH'
#!/bin/sh
# Debian 12 has no package salt-minion, so its installation fails unless another repository has been added.
case "$*" in
*install*salt-minion*) grep -qs ^deb /etc/apt/sources.list.d/*.list || exit 100 ;;
esac
SH
chroot cloud python3 -m compileall -qq --invalidation-mode unchecked-hash /usr/lib/python3 /usr/lib/python3.11

# Both guests boot with BIOS through syslinux, and with UEFI through systemd-boot.
options='console=ttyS0 quiet mitigations=off cryptomgr.notests no_timer_check'
mkdir -p boot/{EFI/BOOT,loader/entries}
cp parts/boot/vmlinuz-* boot/vmlinuz
cp initrd boot/
cp parts/usr/lib/systemd/boot/efi/systemd-bootx64.efi boot/EFI/BOOT/BOOTX64.EFI
printf '%s\n' 'linux /vmlinuz' 'initrd /initrd' "options $options" >boot/loader/entries/guest.conf
printf '%s\n' 'default guest' 'label guest' 'linux vmlinuz' 'initrd initrd' "append $options" >boot/syslinux.cfg

truncate -s 32M disk.raw
echo 'start=2048, type=e, bootable' | sfdisk -q disk.raw
dd if=/usr/lib/syslinux/mbr/mbr.bin of=disk.raw conv=notrunc status=none
mformat -i disk.raw@@1M -T 63488 -h 16 -s 63 -H 2048 ::
mcopy -s -i disk.raw@@1M boot/* ::
syslinux --offset $((1024 * 1024)) --install disk.raw
qemu-img convert -f raw -O qcow2 disk.raw guest.qcow2

truncate -s 192M disk.raw
echo 'type=83' | sfdisk -q --append disk.raw
mke2fs -q -t ext4 -d cloud -E offset=$((32 * 1024 * 1024)) disk.raw 160M
qemu-img convert -f raw -O qcow2 disk.raw cloud.qcow2
mv guest.qcow2 cloud.qcow2 "$out/"
echo "$version" >"$out/installed"
