package modelplan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modelplan"
)

// onNode returns an edit that adds lines of YAML to the VM ctl01. onCluster adds them to that VM's cluster.
func onNode(lines ...string) edit {
	return edit{vms, "size: control", strings.Join(append([]string{"size: control"}, lines...), "\n              ")}
}

func onCluster(lines ...string) edit {
	return edit{vms, "engine: virt", strings.Join(append([]string{"engine: virt"}, lines...), "\n          ")}
}

func TestAVMsHardwareComesFromItsPillar(t *testing.T) {
	g := generate(t,
		onCluster("rng: {backend: /dev/random, rate: {period: 1800}}", "enable_vnc: true"),
		onNode("machine: q35", "cpu_mode: host-passthrough", "cpuset: 3", "autostart: false", "rng: false",
			"loader: {readonly: yes, type: pflash, path: /usr/share/OVMF/OVMF_CODE.fd}"),
		edit{vms, "data: {size: 102400}", "data: {size: 1024, format: raw, model: scsi}\n" +
			"        - extra: {image: 'https://images.example.org/extra.img'}"},
		edit{vms, "bridge: br-mgmt}", "bridge: br-mgmt, virtualport: {type: openvswitch}}"})
	for key, want := range map[string]string{
		"machine": `"q35"`, "cpu_mode": `"host-passthrough"`, "cpuset": `"3"`, "autostart": `false`, "vnc": `true`,
		"rng": `{"enabled": false}`, "firmware": `"efi"`, "loader": `"/usr/share/OVMF/OVMF_CODE.fd"`,
	} {
		assert.JSONEq(t, want, g.param("ctl01", "vms", key), key)
	}
	assert.Contains(t, g.param("ctl01", "vms", "nics"), `"virtualport":"openvswitch"`)
	assert.JSONEq(t, `{"backend": "/dev/random", "bytes": 1234, "period_ms": 1800}`, g.param("dbs01", "vms", "rng"))
	assert.JSONEq(t, `[{"name": "system", "size": "20GiB"}, {"name": "data", "size": "1GiB", "format": "raw", "bus": "scsi"},
		{"name": "extra", "size": "8GiB", "image": "https://images.example.org/extra.img"}]`, g.param("dbs01", "vms", "disks"))
	assert.NotContains(t, g.warnings, "does not apply")
}

func TestCloudInitDataKeepsTheFormulasLayout(t *testing.T) {
	g := generate(t,
		onCluster("config: {log_level: debug}", "cloud_init: {network_data: {links: [a]}}"),
		onNode("seed: cloud-init", "cloud_init: {network_data: {networks: [b]}, user_data: {salt_minion: {private_key: k}}}"))
	const cluster = "kvm01.dc1.example:salt:control:cluster:internal:"
	assert.JSONEq(t, `{"datasource": "configdrive",
		"user_data": {"model": "`+cluster+`node:ctl01:cloud_init:user_data"},
		"network_data": {"links": {"model": "`+cluster+`cloud_init:network_data:links"},
		                 "networks": {"model": "`+cluster+`node:ctl01:cloud_init:network_data:networks"}}}`,
		g.param("ctl01", "vms", "cloud_init"))
	assert.Contains(t, g.param("ctl01", "vms", "minion"), `"own_key":true`)
	assert.Contains(t, g.param("dbs01", "vms", "minion"), `"config":{"model":"`+cluster+`config"}`)
	assert.Regexp(t, `(?m)does not apply config.*: ctl01.dc1.example$`, g.warnings)
}

func TestEveryKeyThatIsNotHonouredIsNamed(t *testing.T) {
	g := generate(t,
		onCluster("colour: blue"),
		onNode("img_dest: /srv", "backend: /srv/base.qcow2", "seed: qemu-nbd", "rng: {model: egd}", "cpu_mode: custom",
			"mac: {eth7: '52:54:00:12:34:56'}", "cloud_init: {vendor_data: x}",
			"loader: {path: /usr/share/OVMF/OVMF_CODE.fd, secure: yes, readonly: no}"),
		edit{vms, "ram: 8192,", "ram: 8192, image_layout: x,"},
		edit{vms, "system: {size: 20480}", "system: {size: 20480, format: raw, cache: none}"},
		edit{vms, "bridge: br-mgmt}", "bridge: br-mgmt, mtu: 9000}"})
	for _, key := range []string{
		"colour", "img_dest", "backend", "rng:model", "cpu_mode: custom", "mac:eth7", "cloud_init:vendor_data",
		"loader:secure", "loader:readonly", "image_layout", "the disk format raw", "a disk's cache", "a NIC's mtu",
	} {
		assert.Regexp(t, "does not apply "+key+", .*ctl01.dc1.example", g.warnings)
	}
	assert.Regexp(t, "need cloud-init in their image: ctl01.dc1.example", g.warnings)
}

func TestWhatOnlySaltCanDoIsLeftToSalt(t *testing.T) {
	g := generateWith(t, modelplan.Options{VMs: modelplan.VMsBySalt}, onNode("img_dest: /srv"))
	assert.Equal(t, "kvm01 kvm02", g.names(g.stage("control").Targets))
	assert.Empty(t, g.stage("control").Ignored)
	assert.NotContains(t, g.text, "vm.present")
	assert.NotContains(t, g.warnings, "img_dest")
}

func TestAnImageThatOnlySaltCanFetchLeavesItsHypervisorsVMsToSalt(t *testing.T) {
	for _, image := range []string{"salt://base.qcow2", "/srv/base.qcow2", "base.qcow2"} {
		extra := edit{vms, "            ctl01:", "            app01: {provider: kvm01.dc1.example, size: control, image: '" +
			image + "'}\n            ctl01:"}
		g := generate(t, extra)
		assert.Equal(t, `["salt.control"]`, g.param("kvm01", "control", "states"))
		assert.Equal(t, "kvm02", g.names(g.stage("control").Ignored))
		assert.Equal(t, "app01 ctl01 dbs01", g.names(g.stage("vms").Ignored))
		assert.Empty(t, g.stage("vms-registered").Ignored)
		assert.Regexp(t, `(?m)only Salt can fetch.*: app01.dc1.example$`, g.warnings)
		assert.Regexp(t, `(?m)also creates.*: ctl01.dc1.example, dbs01.dc1.example$`, g.warnings)

		_, err := modelplan.Options{VMs: modelplan.VMsByLibvirt}.Generate(example(t, extra))
		require.ErrorContains(t, err, "node:app01: image: needs an http")
	}
}

func TestTheImagesOfADiskProfileCountToo(t *testing.T) {
	g := generate(t, edit{vms, "data: {size: 102400}", "data: {image: 'salt://data.img'}"})
	assert.Regexp(t, `(?m)only Salt can fetch.*: dbs01.dc1.example, dbs02.dc1.example$`, g.warnings)

	const own = "system: {image: 'https://images.example.org/own.img'}"
	g = generate(t, edit{vms, "https://", "salt://"},
		edit{vms, "system: {size: 20480}", own}, edit{vms, "system: {size: 20480}", own})
	assert.NotContains(t, g.text, "salt.control", "the first disk's own image replaces the VM's")
}

func TestAModelCanSayWhereSaltComesFrom(t *testing.T) {
	install := func(text string) edit {
		return edit{vms, "engine: virt", "engine: virt\n          minion_install: " + text}
	}
	shared := install("{version: '${_param:salt_version}', repository: 'http://mirror.example/salt'}")
	version := edit{vms, "  _param:", "  _param:\n    salt_version: 3007"}
	g := generate(t, shared, version, edit{vms, "size: database", "size: database\n              seed: false"},
		edit{vms, "size: control", "size: control\n              minion_install: {version: '3006.10'}"})
	require.JSONEq(t, `{"master": ["192.0.2.2"], "install": {"version": "3006.10"}}`, g.param("ctl01", "vms", "minion"))
	require.JSONEq(t, `{"master": ["192.0.2.2"], "install": {"version": "3007", "repository": "http://mirror.example/salt"}}`,
		g.param("ctl02", "vms", "minion"))
	require.Regexp(t, "(?m)does not apply minion_install.*: dbs01.dc1.example$", g.warnings)

	bySalt := generateWith(t, modelplan.Options{VMs: modelplan.VMsBySalt}, shared, version)
	require.Regexp(t, "does not apply minion_install.*: ctl01", bySalt.warnings)
	require.Equal(t, generate(t).text, generate(t, version).text, "existing VMs must not come to differ from their plan")

	for text, want := range map[string]string{
		"{version: 3006.10}": "minion_install:version: must be text", "{}": "version needs", "3007": "must be a map",
		"{version: 3007, repo: x}": "repo",
	} {
		_, err := modelplan.Generate(example(t, install(text)))
		require.ErrorContains(t, err, want)
	}
}
