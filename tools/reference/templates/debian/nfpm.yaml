# The Debian package. deploy/dist.sh sets the variables, and the compression, for which nfpm reads none.
name: muster
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: The muster project
homepage: https://github.com/muster-fleet/muster
description: |
  bring a site up, and say whether enough of it came up
  muster drives SSH, Ansible, MAAS, libvirt, Salt, reclass and Kubernetes.
  This package has the command, each service by itself, and their systemd
  units. It starts none of them.
depends: [systemd-standalone-sysusers | systemd | systemd-sysusers]
recommends: [ca-certificates]
umask: 0o022
deb:
  compression: "@COMPRESSION@"
scripts:
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
  postremove: deploy/debian/postrm
contents:
  - {src: "${PROGRAMS}/*", dst: /usr/bin/, expand: true, file_info: {mode: 0o755}}
  - {src: README.md, dst: /usr/share/doc/muster/README.md}
  - {src: CHANGELOG.md, dst: /usr/share/doc/muster/CHANGELOG.md}
  - {src: docs, dst: /usr/share/doc/muster/docs, type: tree}
  - {src: examples, dst: /usr/share/doc/muster/examples, type: tree}
  - {src: deploy/debian/sysusers.conf, dst: /usr/lib/sysusers.d/muster.conf}

  - {src: deploy/systemd/*.service, dst: /lib/systemd/system/}
  - {src: deploy/systemd/sandbox.conf, dst: /lib/systemd/system/muster-coordinator.service.d/10-sandbox.conf}
  - {src: deploy/systemd/sandbox.conf, dst: /lib/systemd/system/muster-dashboard.service.d/10-sandbox.conf}
  - {src: deploy/systemd/sandbox.conf, dst: /lib/systemd/system/muster-notifier.service.d/10-sandbox.conf}
{{- range .}}
  - {src: deploy/systemd/sandbox.conf, dst: /lib/systemd/system/{{unit .}}.d/10-sandbox.conf}
{{- end}}
  - {src: deploy/systemd/sandbox.conf, dst: /lib/systemd/system/muster.service.d/10-sandbox.conf}

  # postinst lets each service's group into its own directory.
  - {src: deploy/debian/muster.yaml, dst: /etc/muster/server/muster.yaml, type: config, file_info: {mode: 0o600}}
  - {dst: /etc/muster/users, type: dir, file_info: {mode: 0o700}}
  - {dst: /etc/muster/server, type: dir, file_info: {mode: 0o700}}
  - {dst: /etc/muster/coordinator, type: dir, file_info: {mode: 0o700}}
  - {dst: /etc/muster/dashboard, type: dir, file_info: {mode: 0o700}}
  - {dst: /etc/muster/notifier, type: dir, file_info: {mode: 0o700}}
{{- range .}}
  - {dst: /etc/muster/{{.Name}}, type: dir, file_info: {mode: 0o700}}
{{- end}}
