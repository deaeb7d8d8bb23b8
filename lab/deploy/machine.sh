#!/usr/bin/env bash
# Boots systemd in a container that has this machine's /usr, none of its /etc, and only loopback. What is written
# there goes to memory. Run it in mount and PID namespaces of its own: machine.sh DIRECTORY CGROUP...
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
# With an id it is no first boot, which would enable every unit that /usr has.
systemd-id128 new >etc/machine-id
echo 'root:x:0:0::/root:/bin/sh' >etc/passwd
echo 'root:x:0:' >etc/group
echo '127.0.0.1 localhost' >etc/hosts
# The container is a machine of its own, whose packages may restart their services.
rm -f usr/sbin/policy-rc.d
dpkg-query --status systemd >var/lib/dpkg/status
touch var/lib/dpkg/info/systemd.list

exec systemd-nspawn --quiet --directory "$PWD" --machine muster-lab --register no --keep-unit --private-network \
	--link-journal no --resolv-conf off --timezone off --console pipe --boot systemd.unit=basic.target
