package maaswatcher_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
)

// fourPorts has the interfaces eno0 to eno3. Only eno0 has an address, so the others are on fabrics of their own.
var fourPorts = maassim.Hardware{Ports: []maassim.Port{{Name: "eno1"}, {Name: "eno2"}, {Name: "eno3"}}}

func bondSite(t *testing.T) *site {
	return siteWith(t, func(cfg *maassim.Config) {
		cfg.Subnets = []maas.Subnet{
			{ID: 2, Name: "front", CIDR: "192.0.2.0/24", Gateway: "192.0.2.1"},
			{ID: 3, Name: "storage", CIDR: "198.51.100.0/24", VLAN: maas.VLAN{Tag: 100}},
			{ID: 4, Name: "backup", CIDR: "198.18.0.0/24", VLAN: maas.VLAN{Tag: 200}},
			{ID: 5, Name: "far", CIDR: "198.18.1.0/24", VLAN: maas.VLAN{Fabric: 1}},
			{ID: 6, Name: "tenant", CIDR: "203.0.113.0/24", VLAN: maas.VLAN{Tag: 300, Fabric: 1}},
		}
	})
}

// network describes a machine's bonds, VLAN interfaces and bridges, and counts its physical interfaces.
func (s *site) network(name string) (lines []string) {
	physical := 0
	for _, nic := range s.machine(name).Interfaces {
		if nic.Type == maas.Physical {
			physical++
			continue
		}
		words := []string{nic.Name, nic.Type, fmt.Sprint(nic.Parents), fmt.Sprint("tag=", nic.VLAN.Tag)}
		words = append(words, nic.Params["bond_mode"], nic.Params["bridge_type"], nic.Params["mtu"])
		for _, link := range nic.Links {
			words = append(words, link.Mode, link.Subnet.Name)
		}
		lines = append(lines, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	return append(slices.Sorted(slices.Values(lines)), fmt.Sprint(physical, " physical"))
}

const bonded = `
interfaces:
  bond0: {type: bond, parents: [eno1, eno0], bond_mode: 802.3ad, bond_xmit_hash_policy: layer3+4, mtu: 9000}
  br0: {type: bridge, parents: [bond0], subnet: front, gateway: 192.0.2.1, bridge_stp: false, bridge_fd: 0}
  storage0: {type: vlan, parents: [bond0], mtu: 9000}
  br-stor: {type: bridge, parents: [storage0], mode: static, subnet: storage}
  bond0.200: {type: vlan, parents: [bond0], vid: 200}
  bond1: {type: bond, parents: [eno2, eno3], bond_mode: active-backup}
  tenants: {type: vlan, parents: [bond1], vid: 300, mode: dhcp, subnet: tenant, tags: [a, b]}`

func TestBondsVLANsAndBridgesAreBuiltOnceWhereverTheWatcherIsKilled(t *testing.T) {
	t.Parallel()
	s := bondSite(t)
	built := s.survivesEveryKill(parse(t, bonded), func(name string) { s.ready(name, fourPorts) }, s.network)
	assert.Equal(t, []string{
		"bond0 bond [eno1 eno0] tag=0 802.3ad 9000",
		"bond0.200 vlan [bond0] tag=200 link_up",
		"bond1 bond [eno2 eno3] tag=0 active-backup link_up",
		"br-stor bridge [storage0] tag=100 standard static storage",
		"br0 bridge [bond0] tag=0 standard auto front",
		"storage0 vlan [bond0] tag=100 9000",
		"tenants vlan [bond1] tag=300 dhcp tenant",
		"4 physical",
	}, built)
	m := s.machine("whole")
	bond, _ := m.MasterOf("eno1")
	assert.Equal(t, m.BootInterface.MAC, bond.MAC)
	assert.Equal(t, "127.18.0.2", s.succeeds(deploy("whole", nil)).Address)
	assert.Equal(t, "whole.maas: Deployed, and configured", s.succeeds(configure("whole", parse(t, bonded))).Message)
}

func TestABondIsCorrectedInPlaceOrCreatedAgain(t *testing.T) {
	s := bondSite(t)
	s.start()
	s.ready(host, fourPorts)
	s.succeeds(configure(host, parse(t, bonded)))
	edited := strings.Replace(bonded, "active-backup", "balance-alb, mtu: 1400", 1)
	assert.Equal(t, with{"update bond1": "bond_mode balance-alb, mtu 1400"},
		s.succeeds(configure(host, parse(t, edited))).Changes)

	edited = strings.Replace(edited, "eno2, eno3", "eno3", 1)
	want := with{
		"delete tenants": "vlan on bond1", "delete bond1": "bond on eno2, eno3", "create tenants": "vlan on bond1",
		"create bond1": "bond on eno3, bond_mode balance-alb, mtu 1400", "link tenants": "dhcp on tenant",
	}
	assert.Equal(t, want, s.succeeds(check(configure(host, parse(t, edited)))).Changes)
	assert.Equal(t, want, s.succeeds(configure(host, parse(t, edited))).Changes)
}

func TestMembersCanBeListedByMACAddress(t *testing.T) {
	s := bondSite(t)
	require.NoError(t, s.maas.Add(twoPorts(maas.Ready)))
	s.start()
	s.succeeds(configure(host, with{"interface": with{"ip": "192.0.2.9", "subnet": "front"}}))
	params := parse(t, `interfaces: {a: {mac: "`+mac+`", name: left}, b: {mac: "`+secondMAC+`", name: right},
  uplink: {type: bond, parents: [a, b], bond_mode: 802.3ad, mode: static, ip: 192.0.2.9, subnet: front}}`)
	s.succeeds(configure(host, params))
	assert.Equal(t, []string{"uplink bond [left right] tag=0 802.3ad static front", "2 physical"}, s.network(host))
	assert.False(t, s.succeeds(configure(host, params)).Changed)
	assert.Equal(t, "192.0.2.9", s.succeeds(deploy(host, nil)).Address)
}

func TestInterfacesThatCannotBeBuiltAreRefusedBeforeAnyWrite(t *testing.T) {
	s := bondSite(t)
	s.start()
	s.ready(host, fourPorts)
	s.succeeds(configure(host, parse(t, `interfaces:
  old: {type: bond, parents: [eno2, eno3], bond_mode: 802.3ad, subnet: front}
  old.100: {type: vlan, parents: [old], vid: 100}`)))
	before := s.maas.Counts(host)
	const bond = "type: bond, bond_mode: 802.3ad, "
	for _, c := range [][2]string{
		{`b: {` + bond + `parents: [eno1, eno9]}`, "eno9 is neither a label in the plan nor an interface"},
		{`b: {` + bond + `parents: [eno1, eno2]}`, "eno2 is used by the bond interface old"},
		{`b: {` + bond + `parents: [old]}`, "cannot be built on old"},
		{`b: {` + bond + `parents: [eno1], subnet: nowhere}`, "MAAS has no subnet nowhere"},
		{`eno0: {` + bond + `parents: [eno1]}`, "eno0 is the name of a physical interface"},
		{`old: {` + bond + `parents: [eno2]}`, "would delete old.100"},
		{`v: {type: vlan, parents: [old], subnet: storage}`, "old is used by the vlan interface old.100"},
		{`v: {type: vlan, parents: [eno1], vid: 100}`, "has no VLAN with the tag 100"},
		{`v: {type: vlan, parents: [eno0], subnet: front}`, "front is untagged"},
		{`v: {type: vlan, parents: [eno0], subnet: backup, vid: 20}`, "has the tag 200 in MAAS, not 20"},
		{`v: {type: vlan, parents: [eno0], subnet: tenant}`, "eno0 would have to move to another VLAN"},
		{`v: {type: vlan, parents: [eno1], subnet: backup}, w: {type: vlan, parents: [eno1], subnet: tenant}`,
			"another fabric"},
		{`v: {type: vlan, parents: [eno1], subnet: backup}, w: {type: vlan, parents: [eno1], vid: 200}`, "on the same VLAN"},
	} {
		s.fails(configure(host, parse(t, "interfaces: {"+c[0]+"}")), "mismatch", c[1])
	}
	assert.Equal(t, before, s.maas.Counts(host))
}

func TestAnyStackLeadsToAnyOther(t *testing.T) {
	t.Parallel()
	s, dice := bondSite(t), rand.New(rand.NewPCG(11, 0))
	s.start()
	s.ready(host, fourPorts)
	for range 15 {
		names, ports, addresses := dice.Perm(3), dice.Perm(4), dice.Perm(2)
		bond, vlan, bridge := fmt.Sprint("if", names[0]), fmt.Sprint("if", names[1]), fmt.Sprint("if", names[2])
		members := []string{fmt.Sprint("eno", min(ports[0], ports[1])), fmt.Sprint("eno", max(ports[0], ports[1]))}
		subnet, tag := "storage", 100
		link := with{"mode": "static", "subnet": subnet, "ip": fmt.Sprint("198.51.100.", 10+addresses[0])}
		if dice.IntN(2) == 0 {
			subnet, tag, link = "tenant", 300, with{"mode": "static", "subnet": "tenant"}
		}
		interfaces := with{bond: with{"type": "bond", "parents": members, "bond_mode": "802.3ad"}, vlan: with{}, bridge: with{}}
		want := []string{fmt.Sprint(bond, " bond ", members, " tag=0 802.3ad"), "4 physical"}
		below := bond
		if dice.IntN(2) == 0 {
			interfaces[bridge], below = link, vlan
			want[0] += " link_up"
			want = append(want, fmt.Sprintf("%s vlan [%s] tag=%d", vlan, bond, tag),
				fmt.Sprintf("%s bridge [%s] tag=%d standard static %s", bridge, vlan, tag, subnet))
		} else {
			interfaces[vlan] = link
			want = append(want, fmt.Sprintf("%s vlan [%s] tag=%d static %s", vlan, bond, tag, subnet),
				fmt.Sprintf("%s bridge [%s] tag=0 standard link_up", bridge, bond))
		}
		interfaces[vlan].(with)["type"], interfaces[vlan].(with)["parents"] = "vlan", []string{bond}
		interfaces[bridge].(with)["type"], interfaces[bridge].(with)["parents"] = "bridge", []string{below}
		s.succeeds(configure(host, with{"interfaces": interfaces}))
		require.ElementsMatch(t, want, s.network(host))
		require.False(t, s.succeeds(configure(host, with{"interfaces": interfaces})).Changed)
	}
	assert.Zero(t, s.maas.Counts(host).Refused)
}
