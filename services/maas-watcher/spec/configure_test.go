package spec_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

func decodeConfigure(t *testing.T, text string) (spec.ConfigureParams, error) {
	var value any
	require.NoError(t, yaml.Unmarshal([]byte(text), &value), text)
	asJSON, err := json.Marshal(value)
	require.NoError(t, err)
	return spec.Configure.Decode(maasParams(t, string(asJSON)))
}

func TestALayoutThatNoMachineCouldHaveIsRefused(t *testing.T) {
	const root = `sda: {type: physical, partition_schema: {part1: {size: 9G, type: ext4, mount: /}, part2: {size: 9G}}}, `
	for _, c := range [][2]string{
		{`a: {type: raid, level: 10, devices: [sdb, sdc]}`, "at least 3 devices or partitions for RAID 10"},
		{`a: {type: raid, devices: [sdb, sdc]}`, "needs a level"},
		{`a: {type: raid, level: 1, devices: [sdb, sdb]}`, "sdb is used twice"},
		{`a: {type: lvm, devices: [sdb]}, b: {type: lvm, devices: [sdb]}`, "sdb is used twice, by a and by b"},
		{`a: {type: raid, level: 1, devices: [b, sdb]}, b: {type: raid, level: 1, devices: [a, sdc]}`, "a on b on a"},
		{`a: {type: lvm, devices: [a-v], volume: {v: {}}}`, "a is built on itself"},
		{`a: {type: lvm, partitions: [sda-part3]}`, "no partition_schema has the partition sda-part3"},
		{`a: {type: lvm, partitions: [sda-part1]}`, "sda-part1 has a file system"},
		{`a: {type: lvm, devices: [sda]}`, "sda has partitions"},
		{`a: {type: lvm, devices: [/dev/sdb]}`, "is not the name of a device"},
		{`a: {type: lvm, devices: [sdb]}, b: {type: lvm, devices: [a]}`, "a is a volume group"},
		{`a: {type: lvm, devices: [sdb], volume: {v: {}, w: {}}}`, "v takes all the space that is left"},
		{`a: {type: lvm, devices: [sdb], volume: {v: {mount: /srv}}}`, "mount needs a type"},
		{`a: {type: lvm, devices: [sdb], volume: {v: {type: xfs, mount: //}}}`, "both mounted at /"},
		{`a: {type: lvm, devices: [sdb], volume: {v: {type: xfs, mount: srv}}}`, "must start with /"},
		{`a: {type: lvm, devices: [sdb], volume: {v: {type: ext9}}}`, "must be one of ext2"},
		{`a: {type: lvm, devices: [sdb], volume: {v: {size: "10"}}}`, "such as 10G or 10GiB"},
		{`a: {type: lvm, devices: [sdb], volume: {v: {size: 50%}}}`, "100% for all that is left"},
		{`sdb: {type: physical, partition_schema: {boot: {}}}`, "must be part1, part2"},
		{`sdb: {type: physical, volume: {v: {}}}`, "volume needs type: lvm"},
		{`a: {type: lvm, devices: [sdb], volume: {v: {}}}, b: {type: lvm, devices: [sdc], volume: {v: {}}}`,
			"b: the volume v has the name of a volume of a"},
		{`a: {type: lvm, devices: [sdb], volume: {sdb: {}}}`, "a: the volume sdb has the name of a disk or a RAID"},
		{`m: {type: raid, level: 1, devices: [sdb, sdc]}, a: {type: lvm, devices: [m], volume: {m: {}}}`,
			"a: the volume m has the name of a disk or a RAID"},
		{`sda-part2: {type: physical}`, "two things would be named sda-part2"},
	} {
		_, err := decodeConfigure(t, "disk_layout: {type: custom, disk: {"+root+c[0]+"}}")
		assert.ErrorContains(t, err, c[1], c[0])
	}
}

func TestPartitionsKeepTheirOrderAndTheFormulasUnits(t *testing.T) {
	p, err := decodeConfigure(t, `disk_layout: {disk: {sda: {type: physical, partition_schema: {
		part10: {type: ext4, mount: /}, part2: {size: 2GiB}, part1: {size: 500M}, part9: {size: 1t}}}}}`)
	require.NoError(t, err)
	devices, err := p.DiskLayout.Devices("sda")
	require.NoError(t, err)
	var sizes []spec.VolumeSize
	for _, part := range devices[0].Parts {
		sizes = append(sizes, part.Size)
	}
	assert.Equal(t, []spec.VolumeSize{500e6, 2 << 30, 1e12, 0}, sizes)
}

func TestInterfacesThatMAASCouldNotBuildAreRefused(t *testing.T) {
	const bond, nic = `b: {type: bond, bond_mode: 802.3ad, parents: [a, eno2]`, `a: {mac: "52:54:00:00:00:01"`
	for _, c := range [][2]string{
		{`b: {type: bond, parents: [eno1]}`, "needs a bond_mode"},
		{`b: {type: bond, parents: [eno1], bond_mode: lacp}`, "must be one of balance-rr"},
		{`b: {type: bond, parents: [eno1, eno1], bond_mode: 802.3ad}`, "lists eno1 twice"},
		{`b: {type: bridge}`, "needs parents"},
		{`b: {type: bridge, parents: [eno1, eno2]}`, "only one parent"},
		{`b: {type: bridge, parents: [eno1], bond_miimon: 0}`, "bond_miimon needs type: bond"},
		{`b: {type: bridge, parents: [v]}, v: {type: vlan, parents: [b], vid: 5}`, "b on v on b"},
		{`a-very-long-label: {type: bridge, parents: [eno1]}`, "at most 15"},
		{`v: {type: vlan, parents: [eno1]}`, "needs a vid or a subnet"},
		{`v: {type: vlan, parents: [eno1], vlan: 100}`, "vid for the tag"},
		{bond + `, mode: static, ip: 192.0.2.1}`, "mode static needs a subnet"},
		{bond + `}, ` + nic + `, mode: dhcp}`, "a: a member of a bond or a bridge can have no link"},
		{bond + `, mtu: 9000}, ` + nic + `, mtu: 1500}`, "below it has only 1500"},
		{bond + `}, ` + nic + `, name: eno2}`, "by its label, a"},
		{bond + `}, v: {type: vlan, parents: [eno2], vid: 5}`, "eno2 is already used by v"},
	} {
		_, err := decodeConfigure(t, "interfaces: {"+c[0]+"}")
		assert.ErrorContains(t, err, c[1], c[0])
	}
}
