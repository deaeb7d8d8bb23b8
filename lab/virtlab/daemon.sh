# shellcheck shell=sh
# This script is the first process in the lab's mount, network and PID namespaces. When it exits, libvirtd and every
# guest are killed. Each line on standard input makes it kill and restart libvirtd, which it acknowledges with a line on
# descriptor 3. It exits when standard input is closed.
#
# Arguments: the lab's directory, and the path of libvirtd.
set -eu
cd "$1"

mount --make-rprivate /
mount -t proc proc /proc
mount -t sysfs sys /sys
for dir in etc run var/lib var/log var/cache; do
	mount --bind $dir /$dir
done

# Build a /dev without /dev/kvm, so that guests are emulated in software on every machine.
mount -t tmpfs dev dev
mkdir dev/pts dev/shm dev/net
for node in null zero random urandom net/tun; do
	touch "dev/$node"
	mount --bind "/dev/$node" "dev/$node"
done
mount -t devpts -o newinstance,ptmxmode=0666 pts dev/pts
ln -s pts/ptmx dev/ptmx
mount --rbind dev /dev

ip link set lo up
ip link add br0 type bridge forward_delay 0
ip address add 10.0.0.1/8 dev br0
ip link set br0 up

# The loop runs in a subshell so that this shell is free to reap QEMU processes that exit. libvirtd waits until they
# have been reaped.
(
	while :; do
		"$2" --listen </dev/null &
		read -r _ || exit 0
		kill -KILL $!
		wait $! || true
		echo >&3
	done
)
exit
