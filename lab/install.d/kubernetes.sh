#!/usr/bin/env bash
# Installs Kubernetes' programs and etcd from conda-forge, and a container runtime from Debian, under $TOOLS. It needs
# micromamba.
set -euo pipefail

packages=(etcd=3.4.16 kubernetes-server=1.34.3 kubernetes-client=1.34.3)
prefix=${TOOLS:?set TOOLS to the directory for the tools}/kubernetes
runtime_packages=(containerd runc containernetworking-plugins busybox-static)
runtime=$(realpath -m "$TOOLS/containers")

if [[ ! -f $prefix/installed || $(<"$prefix/installed") != "${packages[*]}" ]]; then
	rm -rf "$prefix"
	micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
	echo "${packages[*]}" >"$prefix/installed"
fi
mkdir -p "$TOOLS/bin"
ln -sf "$prefix"/bin/{etcd,kube-apiserver,kube-controller-manager,kube-scheduler,kubelet,kubectl} "$TOOLS/bin/"

# These packages are only unpacked, because installing containerd would start it as a service of this machine.
if [[ ! -f $runtime/installed || $(<"$runtime/installed") != "${runtime_packages[*]}" ]]; then
	apt=(apt-get -qq -o DPkg::Lock::Timeout=300 -o APT::Sandbox::User=root)
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	"${apt[@]}" update
	DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends libseccomp2 iproute2
	cd "$work"
	"${apt[@]}" download "${runtime_packages[@]}"
	rm -rf "$runtime"
	for package in *.deb; do
		dpkg-deb -x "$package" "$runtime"
	done

	# One image is both the pause container and the workload. It sleeps until it gets SIGTERM.
	tar -cf layer.tar -C "$runtime" bin/busybox
	cat >config.json <<-JSON
		{"architecture": "$(dpkg --print-architecture)", "os": "linux",
		 "config": {"Cmd": ["/bin/busybox", "sh", "-c", "trap 'exit 0' TERM; /bin/busybox sleep 86400 & wait"]},
		 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
	JSON
	echo '[{"Config": "config.json", "RepoTags": ["lab.example/sleep:1"], "Layers": ["layer.tar"]}]' >manifest.json
	tar -cf "$runtime/image.tar" manifest.json config.json layer.tar
	echo "${runtime_packages[*]}" >"$runtime/installed"
fi
