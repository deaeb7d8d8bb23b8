# shellcheck shell=sh
# The first process of the lab's mount, network and PID namespaces. When it ends, so do libvirtd and every guest.
# It restarts libvirtd for each line of its input, and ends with that input.
set -eu
cd "$1"

mount --make-rprivate /
mount -t proc proc /proc
mount -t sysfs sys /sys
for dir in etc run var/lib var/log var/cache; do
	mount --bind $dir /$dir
done

# A /dev without kvm, so that guests are emulated on every machine alike.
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

# In a subshell, so that this shell is free to reap the QEMUs that end. libvirtd waits for that.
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
