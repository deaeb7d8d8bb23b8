package maaswatcher_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
)

const secondMAC = "52:54:00:ab:01:01"

func layout(kind string) with { return with{"disk_layout": with{"type": kind}} }

func twoPorts(status maas.Status) maassim.Machine {
	return maassim.Machine{Name: host, Status: status, MACs: []string{mac, secondMAC}}
}

func (s *site) links() (links []string) {
	for _, nic := range s.machine(host).Interfaces {
		for _, link := range nic.Links {
			links = append(links, fmt.Sprint(nic.Name, " ", link.Mode, " ", link.Subnet.Name, " ", link.Address))
		}
	}
	return links
}

var everything = with{
	"interfaces": with{
		"nic01": with{
			"type": "eth", "name": "eth0", "mac": "52-54-00-AB-00-01", "tags": []string{"sriov, fast"},
			"mode": "STATIC", "ip": "192.0.2.19", "subnet": "front", "gateway": "192.0.2.1",
		},
		"nic02": with{"mac": secondMAC, "mode": "dhcp", "subnet": "203.0.113.0/24"},
	},
	"disk_layout": with{
		"type": "lvm", "root_size": "20G", "bootable_device": "sdb",
		"volume_group": "vg1", "volume_name": "root", "volume_size": "8",
	},
}

func TestConfigureSetsLinksAndStorageOnce(t *testing.T) {
	s := watched(t, twoPorts(maas.Ready))
	changes := with{
		"update nic01": "name eth0, tags sriov fast", "link nic01": "static 192.0.2.19 on front, default route",
		"link nic02": "dhcp on 203.0.113.0/24", "set_boot_disk": "sdb",
		"set_storage_layout": "lvm on sdb, partition of 20GiB, volume of 8GiB",
	}
	assert.Equal(t, changes, s.succeeds(check(configure(host, everything))).Changes)
	s.untouched(host)

	assert.Equal(t, changes, s.succeeds(configure(host, everything)).Changes)
	assert.Equal(t, []string{"eth0 static front 192.0.2.19", "eno1 dhcp back "}, s.links())
	m := s.machine(host)
	assert.Equal(t, []any{"sdb", uint64(20 << 30), "vg1-root", uint64(8 << 30)},
		[]any{m.BootDisk.Name, m.BootDisk.Partitions[0].Size, m.Disks[2].Name, m.Disks[2].Size})

	assert.False(t, s.succeeds(configure(host, everything)).Changed)
	assert.Equal(t, "192.0.2.19", s.succeeds(deploy(host, nil)).Address)
	assert.Equal(t, "Deployed, and configured", s.succeeds(configure(host, everything)).Message)
	assert.Equal(t, maassim.Counts{Writes: maassim.Writes{Other: 5, Deployed: 1}}, s.maas.Counts(host))
}

func TestConfigureWaitsForCommissioningAndSurvivesLostAnswers(t *testing.T) {
	s := watched(t, twoPorts(maas.Commissioning))
	s.maas.Inject(host, maassim.LoseAnswer, maassim.Always)
	assert.Len(t, s.succeeds(configure(host, everything)).Changes, 5)
	assert.Equal(t, maassim.Counts{Writes: maassim.Writes{Other: 5}}, s.maas.Counts(host))
}

func TestTheOlderFormIsStaticOnTheBootInterfaceAndSparesTheOthers(t *testing.T) {
	s := watched(t, twoPorts(maas.Ready))
	s.succeeds(configure(host, with{"interfaces": with{"b": with{"mac": secondMAC, "subnet": "back"}}}))
	s.succeeds(configure(host, with{"interface": with{"mode": "dhcp", "ip": "192.0.2.15", "subnet": "front"}}))
	assert.Equal(t, []string{"eno0 static front 192.0.2.15", "eno1 auto back "}, s.links())
}

func TestALinkThatIsInTheWayIsRemovedFirst(t *testing.T) {
	s := watched(t, twoPorts(maas.Ready))
	both := func(mode, subnet, a, b string) bustest.Try {
		return configure(host, with{"interfaces": with{
			"a": with{"mac": mac, "mode": mode, "subnet": subnet, "ip": a},
			"b": with{"mac": secondMAC, "mode": mode, "subnet": subnet, "ip": b},
		}})
	}
	s.succeeds(both("static", "front", "192.0.2.10", "192.0.2.11"))
	s.succeeds(both("static", "front", "192.0.2.11", "192.0.2.10"))
	assert.Equal(t, []string{"eno0 static front 192.0.2.11", "eno1 static front 192.0.2.10"}, s.links())
	s.succeeds(both("dhcp", "front", "", ""))
	s.succeeds(both("dhcp", "back", "", ""))
	assert.Equal(t, []string{"eno0 dhcp back ", "eno1 dhcp back "}, s.links())
}

func TestAnySettingsLeadToAnyOthers(t *testing.T) {
	s, dice := watched(t, twoPorts(maas.Ready)), rand.New(rand.NewPCG(4, 0))
	for range 10 {
		interfaces, want, last := with{}, []string{}, dice.Perm(2)
		for i, address := range []string{mac, secondMAC} {
			mode, side := []string{"static", "static", "dhcp", "auto", "link_up"}[dice.IntN(5)], dice.IntN(4)/3
			subnet, ip := []string{"front", "back"}[side], ""
			if mode == "static" {
				ip = fmt.Sprint([]string{"192.0.2.", "203.0.113."}[side], 10+last[i])
			}
			interfaces[fmt.Sprint(i)] = with{"mac": address, "mode": mode, "subnet": subnet, "ip": ip}
			want = append(want, fmt.Sprint("eno", i, " ", mode, " ", subnet, " ", ip))
		}
		boot, root := dice.IntN(2), dice.IntN(2)
		params := with{"interfaces": interfaces, "disk_layout": with{
			"type": []string{"flat", "lvm"}[dice.IntN(2)], "root_size": "30GB",
			"bootable_device": []string{"sda", "sdb"}[boot], "root_device": []string{"sda", "sdb"}[root],
		}}
		s.succeeds(configure(host, params))
		require.Equal(t, want, s.links())
		m := s.machine(host)
		require.Equal(t, m.Disks[boot], m.BootDisk)
		require.NotEmpty(t, m.BootDisk.PartitionTable)
		require.Len(t, m.Disks[root].Partitions, 1)
		require.False(t, s.succeeds(configure(host, params)).Changed)
	}
	assert.Zero(t, s.maas.Counts(host).Refused)
}

func TestConfigureRefusals(t *testing.T) {
	s := watched(t, twoPorts(maas.Ready), maassim.Machine{Name: "new"}, maassim.Machine{Name: "held", Status: maas.Allocated},
		maassim.Machine{Name: "neighbour", Status: maas.Ready})
	static := func(ip, gateway string) with {
		return with{"interface": with{"ip": ip, "subnet": "front", "gateway": gateway}}
	}
	s.fails(configure(host, with{"interfaces": with{"a": with{"mac": "52:54:00:00:00:09"}}}),
		"mismatch", "its MAC addresses are: "+mac)
	s.fails(configure(host, with{"interfaces": with{"a": with{"mac": secondMAC}}}), "mismatch", "mode auto needs a subnet")
	s.fails(configure(host, with{
		"interface": with{"ip": "127.18.9.9"}, "disk_layout": with{"type": "flat", "root_device": "vda"},
	}), "mismatch", "no disk vda; its disks are: sda, sdb")
	s.untouched(host)

	s.succeeds(configure("neighbour", static("192.0.2.15", "")))
	s.fails(configure(host, static("192.0.2.15", "")), "refused", "IP address is already in use")
	s.fails(configure(host, static("192.0.2.16", "192.0.2.2")), "mismatch", "subnet front is 192.0.2.1, not 192.0.2.2")
	s.fails(configure("new", layout("flat")), "wrong_status", "New, which does not lead to Ready")
	s.succeeds(configure("held", layout("flat")))
	s.fails(configure("held", layout("lvm")), "wrong_status",
		"Allocated, but must be Ready for these changes: set_storage_layout")
}

func TestRenamingAnInterfaceKeepsItsTags(t *testing.T) {
	s := watched(t, twoPorts(maas.Ready))
	s.succeeds(configure(host, with{"interfaces": with{"a": with{"mac": mac, "tags": []string{"sriov", "fast"}}}}))
	renamed := s.succeeds(configure(host, with{"interfaces": with{"a": with{"mac": mac, "name": "eth0"}}}))
	assert.Equal(t, with{"update a": "name eth0"}, renamed.Changes)
	assert.Equal(t, []string{"sriov", "fast"}, s.machine(host).Interfaces[0].Tags)
}

// stacked gives the host a bond or a bridge on top of its boot interface, and a static address on its second interface.
func (s *site) stacked(kind string) {
	m := s.machine(host)
	back := maas.Subnet{ID: 3, Name: "back", CIDR: "203.0.113.0/24"}
	front := maas.Subnet{ID: 2, Name: "front", CIDR: "192.0.2.0/24"}
	m.Interfaces[0].Links = nil
	m.Interfaces[1].Links = []maas.Link{{ID: 900, Mode: maas.ModeStatic, Address: "203.0.113.5", Subnet: back}}
	m.Interfaces = append(m.Interfaces, maas.Interface{
		ID: 9, Name: kind + "0", Type: kind, MAC: mac, Parents: []string{"eno0"},
		Links: []maas.Link{{ID: 901, Mode: maas.ModeStatic, Address: "192.0.2.5", Subnet: front}},
	})
	require.NoError(s.t, s.maas.Restore(host, m))
}

func TestAMemberOfABondOrABridgeGetsNoLink(t *testing.T) {
	for _, kind := range []string{maas.Bond, maas.Bridge} {
		t.Run(kind, func(t *testing.T) {
			s := watched(t, twoPorts(maas.Ready))
			s.stacked(kind)
			link := configure(host, with{"interface": with{"ip": "192.0.2.9", "subnet": "front"}})
			s.fails(link, "mismatch", "eno0 is a member of the "+kind)
			s.fails(check(link), "mismatch", "eno0 is a member of the "+kind)
			s.succeeds(configure(host, with{"interfaces": with{"a": with{"mac": mac, "mode": "unconfigured"}}}))
			s.untouched(host)
		})
	}
}

func TestABondedMachineIsFoundOnItsBootNetwork(t *testing.T) {
	s := watched(t, twoPorts(maas.Ready))
	s.stacked(maas.Bond)
	assert.Equal(t, "192.0.2.5", s.succeeds(deploy(host, nil)).Address)
}

func TestAStaticLinkWithoutAnAddressAvoidsThoseOfThePlan(t *testing.T) {
	s := siteWith(t, func(cfg *maassim.Config) { cfg.Neighbours = []string{"192.0.2.3"} }, in(maas.Ready),
		maassim.Machine{Name: "second", Status: maas.Ready, MACs: []string{secondMAC}},
		maassim.Machine{Name: "fixed", Status: maas.Ready})
	s.start()
	anyAddress := func(name, mac string) bustest.Try {
		return configure(name, with{"interfaces": with{"a": with{"mac": mac, "mode": "static", "subnet": "front"}}})
	}
	address := func(name string) string { return s.machine(name).BootInterface.Links[0].Address }
	fixed := configure("fixed", with{"interface": with{"ip": "192.0.2.2", "subnet": "front"}})
	s.succeeds(anyAddress(host, mac))
	require.Equal(t, "192.0.2.2", address(host), "MAAS's own choice")

	for _, try := range []*bustest.Opened{
		s.Open(s.among(anyAddress(host, mac), fixed)), s.Open(s.among(anyAddress("second", secondMAC), fixed)),
	} {
		assert.True(t, try.Result().Changed)
	}
	assert.ElementsMatch(t, []string{"192.0.2.4", "192.0.2.5"}, []string{address(host), address("second")})
	s.succeeds(fixed)
	assert.False(t, s.succeeds(s.among(anyAddress(host, mac), fixed)).Changed)
}

func TestTheEFIPartitionFollowsTheBootDisk(t *testing.T) {
	s := watched(t, in(maas.Ready))
	m := s.machine(host)
	m.Disks = []maas.Disk{m.Disks[0], m.Disks[1]}
	m.Disks[0].Partitions = []maas.Partition{{Filesystem: maas.Filesystem{MountPoint: maas.EFIMountPoint}}}
	require.NoError(t, s.maas.Restore(host, m))
	s.succeeds(configure(host, with{"disk_layout": with{"type": "flat", "root_device": "sdb"}}))
	s.succeeds(configure(host, with{"disk_layout": with{"type": "flat", "bootable_device": "sdb"}}))
	assert.True(t, s.machine(host).BootDisk.HasEFI())
}
