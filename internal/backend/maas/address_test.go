package maas_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

func TestAddressNeverFollowsTheOrderOfTheRecord(t *testing.T) {
	front := maas.Subnet{CIDR: "192.0.2.0/24", Gateway: "192.0.2.1"}
	storage := maas.Link{ID: 1, Mode: maas.ModeStatic, Address: "203.0.113.5"}
	routed := maas.Link{ID: 2, Mode: maas.ModeStatic, Address: "192.0.2.5", Subnet: front}
	dhcp, up := maas.Link{ID: 3, Mode: maas.ModeDHCP, Subnet: front}, maas.Link{ID: 4, Mode: maas.ModeLinkUp}
	for name, c := range map[string]struct {
		boot   maas.Link
		others []maas.Link
		route  maas.Gateway
		leases []string
		want   string
	}{
		"a lease on the boot network": {
			boot: dhcp, others: []maas.Link{storage}, leases: []string{"192.0.2.200"}, want: "192.0.2.200",
		},
		"no lease yet": {boot: dhcp, others: []maas.Link{storage}},
		"the route that was set": {
			boot: up, others: []maas.Link{storage, routed}, route: maas.Gateway{LinkID: 2}, want: "192.0.2.5",
		},
		"the route that MAAS chose": {
			boot: up, others: []maas.Link{storage, routed}, route: maas.Gateway{Address: "192.0.2.1"}, want: "192.0.2.5",
		},
		"the only address":  {boot: up, others: []maas.Link{storage}, want: "203.0.113.5"},
		"nothing decides":   {boot: up, others: []maas.Link{storage, routed}},
		"only an old lease": {boot: up, leases: []string{"192.0.2.200"}},
	} {
		boot := maas.Interface{Name: "eno1", Links: []maas.Link{c.boot}}
		m := maas.Machine{
			Status: maas.Deployed, BootInterface: boot, Interfaces: []maas.Interface{{Name: "eno2", Links: c.others}, boot},
			Gateways: map[string]maas.Gateway{"ipv4": c.route, "ipv6": {}},
		}
		for _, link := range c.others {
			m.Addresses = append(m.Addresses, link.Address)
		}
		m.Addresses = append(m.Addresses, c.leases...)
		assert.Equal(t, c.want, m.Address(), name)
	}
}
