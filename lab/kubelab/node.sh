# The first process of a node. It runs containerd and a kubelet in the node's own mount, PID, UTS, IPC and cgroup
# namespaces. A kubelet treats its machine as its own, so this script first hides or write-protects what it would change.
#
# The working directory holds the node's files. The variables in capitals come from node.go.
set -euo pipefail

if (($$ != 1)); then
	echo "this script must be the first process of new namespaces" >&2
	exit 1
fi
mount --make-rprivate /
echo "$NAME" >/proc/sys/kernel/hostname

# With "bind", only this namespace's mount becomes read-only, and not the file system.
protect() { mount -o remount,bind,ro "$1"; }

mkdir -p lib log
mount --bind lib /var/lib
mount --bind log /var/log
mount -t tmpfs run /run
mount -t tmpfs opt /opt
mount --bind /dev/null /dev/kmsg

umount --recursive /sys
mount -t sysfs sys /sys
protect /sys
mount -t tmpfs cgroups /sys/fs/cgroup
for controller in $CONTROLLERS memory; do
	mkdir "/sys/fs/cgroup/$controller"
	mount -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller"
done
protect /sys/fs/cgroup/memory # the node stays in the test's memory cgroup

# Only the sysctls under net stay writable, because they belong to the test's network namespace. Under
# protectKernelDefaults a kubelet sets no sysctl, but starts only if it reads the values that it wants.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
protect /proc/sys
pretend() {
	echo "$2" >"/run/${1##*/}"
	mount --bind "/run/${1##*/}" "/proc/sys/$1"
}
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/keys/root_maxbytes 25000000
pretend kernel/random/boot_id "$BOOT_ID"
if [[ -w /proc/sys/kernel/printk || -w /proc/sys/vm/swappiness ]]; then
	echo "the machine's sysctls are still writable" >&2
	exit 1
fi

mount --make-rshared /
unshare --mount --propagation slave sh -c 'umount /sys/fs/cgroup/memory && exec containerd --config containerd.toml' &
ctr --connect-timeout 3m --namespace k8s.io images import "$IMAGE"
kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --hostname-override "$NAME" --node-ip "$ADDRESS" &
wait -n
