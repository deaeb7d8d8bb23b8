package modelplan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modelplan"
)

// machineKey returns an edit that adds a line of YAML to the first machine in the example model.
func machineKey(text string) edit { return edit{machines, "distro_series: noble", text} }

func TestInterfacesAndDisksGoToTheConfigureStage(t *testing.T) {
	assert.NotContains(t, generate(t, machineKey(`interface: {mac: "00:00:5e:00:53:11", mode: dhcp}`)).text, "maas.configure")

	g := generate(t,
		machineKey(`interface: {mac: "00:00:5e:00:53:11", ip: 192.0.2.11, subnet: pxe}`),
		machineKey(`disk_layout: {type: lvm, root_size: 20G, volume_size: 8.5}`),
		machineKey(`interfaces: {nic01: {mac: "00:00:5e:00:53:31", type: eth, vlan: "5002", tags: a b, gateway: ""}}`))
	assert.JSONEq(t, `{"mac": "00:00:5e:00:53:11", "ip": "192.0.2.11", "subnet": "pxe"}`,
		g.param("kvm01", "configure", "interface"))
	assert.JSONEq(t, `{"type": "lvm", "root_size": "20G", "volume_size": "8.5"}`, g.param("kvm02", "configure", "disk_layout"))
	assert.JSONEq(t, `{"nic01": {"mac": "00:00:5e:00:53:31", "type": "eth", "vlan": 5002, "tags": ["a b"]}}`,
		g.param("cmp001", "configure", "interfaces"))
	assert.NotContains(t, g.warnings, "does not apply")

	g = generate(t, machineKey(`disk_layout: {type: flat}`))
	assert.Equal(t, "kvm02 cmp001", g.names(g.stage("configure").Ignored))
}

func TestACustomLayoutAndABondGoToTheConfigureStage(t *testing.T) {
	g := generate(t,
		machineKey(`disk_layout: {type: custom, root_size: 20, disk: {sdc: ~, md0: {type: raid, level: "0", devices: [sda, sdb],
                        partition_schema: {part1: {size: 10G, type: ext4, mount: /}}}}}`),
		machineKey(`interfaces: {br0: {type: bridge, parents: eno1, bridge_stp: no, bridge_fd: 0}}`))
	assert.JSONEq(t, `{"type": "custom", "disk": {"md0": {"type": "raid", "level": 0, "devices": ["sda", "sdb"],
		"partition_schema": {"part1": {"size": "10G", "type": "ext4", "mount": "/"}}}}}`,
		g.param("kvm01", "configure", "disk_layout"))
	assert.JSONEq(t, `{"br0": {"type": "bridge", "parents": ["eno1"], "bridge_stp": false, "bridge_fd": 0}}`,
		g.param("kvm02", "configure", "interfaces"))
}

func TestWhatConfigureCannotDoIsAFaultOfTheModel(t *testing.T) {
	for text, want := range map[string]string{
		`disk_layout: {type: custom, disk: {sda: {type: physical}}}`: "machines:kvm01: disk_layout: disk: nothing is mounted",
		`disk_layout: {type: flat, root_sise: 20}`:                   "disk_layout:root_sise: is not a setting that muster knows",
		`interfaces: {a: {mac: 52:54:00:12:34:56}}`:                  "interfaces:a:mac: must be text; quote it",
	} {
		_, err := modelplan.Generate(example(t, machineKey(text)))
		require.ErrorContains(t, err, want)
	}
}
