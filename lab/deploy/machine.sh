#!/usr/bin/env bash
# Boots systemd in a container. The container has this machine's /usr, an /etc of its own, and no network but loopback.
# All writes go to memory. Run this script in new mount and PID namespaces: machine.sh DIRECTORY CGROUP...
set -euo pipefail

cd "$1"
shift
for cgroup in "$@"; do
	echo $$ >"$cgroup/cgroup.procs"
done
mount -t proc proc /proc
mount -t tmpfs run /run
mount -t tmpfs -o mode=755 machine "$PWD"
cd "$PWD"
mkdir -p upper work root/{etc/systemd/system,root,srv,usr,var/lib/dpkg/{info,updates}}
mount -t overlay -o "lowerdir=/usr,upperdir=$PWD/upper,workdir=$PWD/work" usr root/usr

cd root
ln -s usr/{bin,sbin,lib,lib64} .
ln -s ../usr/lib/os-release etc/
# Without a machine id, systemd would treat this as a first boot and enable every unit in /usr.
systemd-id128 new >etc/machine-id
echo 'root:x:0:0::/root:/bin/sh' >etc/passwd
echo 'root:x:0:' >etc/group
echo '127.0.0.1 localhost' >etc/hosts
# Remove the host's policy-rc.d, so that packages in the container may restart their services.
rm -f usr/sbin/policy-rc.d
dpkg-query --status systemd >var/lib/dpkg/status
touch var/lib/dpkg/info/systemd.list

exec systemd-nspawn --quiet --directory "$PWD" --machine muster-lab --register no --keep-unit --private-network \
	--link-journal no --resolv-conf off --timezone off --console pipe --boot systemd.unit=basic.target
