package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
)

func TestNoTwoTargetsMayHaveOneAddress(t *testing.T) {
	nic := func(on, mac string) string { return fmt.Sprintf(`with: {vms: {nics: [{%s, mac: "%s"}]}}`, on, mac) }
	guest := func(on, data string) string {
		return fmt.Sprintf("with: {vms: {nics: [{%s}], cloud_init: {%s}}}", on, data)
	}
	const (
		mac, bridge, nat = "52:54:00:ab:cd:ef", "bridge: br0", "network: default"
		v1               = "network_config: {version: 1, config: [{name: eth0, subnets: [{address: 192.0.2.7/24}]}]}"
		v2               = `network_config: "network: {version: 2, ethernets: {eth0: {addresses: [192.0.2.7/25]}}}"`
		openStack        = "network_data: {networks: [{ip_address: 192.0.2.7}]}"
		anycast          = "network_config: {version: 2, ethernets: {lo: {addresses: [192.0.2.7/32]}}}"
		sameMAC, sameIP  = "MAC address " + mac, "IP address 192.0.2.7"
	)
	for name, c := range map[string]struct{ a, b, parent, refused, warned string }{
		"a MAC in two spellings":    {nic(bridge, mac), nic("bridge: br1", "52-54-00-AB-CD-EF"), "kvm2", sameMAC, ""},
		"one libvirt network":       {nic(nat, mac), nic(nat, "5254.00ab.cdef"), "kvm1", sameMAC, ""},
		"networks of two hosts":     {nic(nat, mac), nic(nat, mac), "kvm2", "", sameMAC},
		"two networks of one host":  {nic(nat, mac), nic("network: lab", mac), "kvm1", "", sameMAC},
		"a network, then a bridge":  {nic(nat, mac), nic(bridge, mac), "kvm2", sameMAC, ""},
		"a bridge, then a network":  {nic(bridge, mac), nic(nat, mac), "kvm2", sameMAC, ""},
		"the targets' addresses":    {"address: 192.0.2.7", `address: "::ffff:192.0.2.7"`, "kvm2", sameIP, ""},
		"IPv6":                      {`address: "fd00::a"`, `address: "FD00:0::0A"`, "kvm2", "IP address fd00::a", ""},
		"versions 1 and 2":          {guest(bridge, v1), guest(bridge, v2), "kvm2", sameIP, ""},
		"network_data and a target": {"address: 192.0.2.7", guest(bridge, openStack), "kvm2", sameIP, ""},
		"behind two hosts' NAT":     {guest(nat, v1), guest(nat, v1), "kvm2", "", sameIP},
		"one VM, twice":             {"address: 192.0.2.7, " + guest(bridge, v1), "address: 192.0.2.8", "kvm1", "", ""},
		"anycast":                   {guest(bridge, anycast), guest(bridge, anycast), "kvm1", "", ""},
		"forwarded from loopback":   {"address: 127.0.0.1", "address: 127.0.0.1", "kvm1", "", ""},
		"forwarded from the parent": {"address: 192.0.2.1", "address: 192.0.2.1", "kvm1", "", ""},
	} {
		p, err := plan.Parse(services.Catalog(), "plan.yaml", fmt.Appendf(nil, `targets:
  vms:
    - {name: a, parent: kvm1, %s}
    - {name: b, parent: %s, %s}
  hosts: [{name: kvm1, address: 192.0.2.1}]
stages:
  - {name: vms, action: vm.present, targets: vms, with: {memory: 1GiB}}
  - {name: again, action: vm.present, targets: vms, with: {memory: 1GiB}, ignore: b}
  - {name: hosts, action: salt.reachable, targets: hosts}`, c.a, c.parent, c.b))
		const both = "plan.yaml:4: a (line 3) and b both have the "
		if c.refused != "" {
			assert.ErrorContains(t, err, both+c.refused+";", name)
			continue
		}
		require.NoError(t, err, name)
		if c.warned == "" {
			assert.Empty(t, p.Warnings, name)
		} else if assert.Len(t, p.Warnings, 1, name) {
			assert.ErrorContains(t, p.Warnings[0], both+c.warned, name)
		}
	}
}

func TestAnAddressAcrossStages(t *testing.T) {
	stage := func(name, targets string) string {
		return fmt.Sprintf(`{name: %s, action: vm.present, targets: %s, with: {memory: 1GiB, `+
			`nics: [{bridge: br0, mac: "52:54:00:00:00:01"}]}}`, name, targets)
	}
	check := func(stages ...string) error {
		_, err := plan.Parse(services.Catalog(), "plan.yaml", []byte(
			`targets: {a: [{name: a, parent: k}], b: [{name: b, parent: k}], many: [{name: "vm[1:50]", parent: k}]}`+
				"\nstages:\n  - "+strings.Join(stages, "\n  - ")))
		return err
	}
	const remove = "{name: remove, action: vm.absent, targets: a}"
	assert.EqualError(t, check(stage("s", "many")),
		"plan.yaml:3: vm1 and vm2 both have the MAC address 52:54:00:00:00:01; give each target its own")
	assert.ErrorContains(t, check(stage("one", "a"), stage("two", "b")), "plan.yaml:4: a (line 3) and b")
	assert.Error(t, check(remove, stage("one", "a"), stage("two", "b")))
	assert.Error(t, check(stage("one", "a"), remove, stage("two", "b"), stage("three", "a")))
	assert.NoError(t, check(stage("one", "a"), remove, stage("two", "a")))
	assert.NoError(t, check(stage("one", "a"), remove, stage("two", "b")), "b takes the address over")

	assert.ErrorContains(t,
		check(`{name: s, action: maas.enlist, targets: many, with: {pxe_interface_mac: "52:54:00:00:00:01"}}`),
		"vm1 and vm2 both have the MAC address")
	assert.ErrorContains(t, check("{name: s, action: maas.configure, targets: many, with: {interface: {ip: 192.0.2.7}}}"),
		"vm1 and vm2 both have the IP address 192.0.2.7")
}

func TestAVMWithAnotherHostsAddressGetsAWarning(t *testing.T) {
	warnings := func(address string) []*plan.Error {
		p, err := plan.Parse(services.Catalog(), "plan.yaml", fmt.Appendf(nil, `targets:
  hosts: [{name: kvm1, address: 192.0.2.1}, {name: kvm2, address: 192.0.2.2}]
  vms: [{name: a, parent: kvm1, address: %s}]
stages:
  - {name: hosts, action: salt.reachable, targets: hosts}
  - {name: vms, action: vm.present, targets: vms, with: {memory: 1GiB}}`, address))
		require.NoError(t, err)
		return p.Warnings
	}
	assert.Empty(t, warnings("192.0.2.1"), "the parent may forward a port")
	assert.Empty(t, warnings("192.0.2.3"))
	found := warnings("192.0.2.2")
	require.Len(t, found, 1)
	assert.ErrorContains(t, found[0], "plan.yaml:3: a has the IP address 192.0.2.2, which is also the address of kvm2")
}
