package kvmprovisioner_test

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

const mac = "52:54:00:00:00:01"

func ips(list string) (addresses []netip.Addr) {
	for text := range strings.FieldsSeq(list) {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	return addresses
}

func lease(address string, expires int64) hypervisor.Lease {
	return hypervisor.Lease{Address: netip.MustParseAddr(address), Expires: expires}
}

// addressed returns a try whose plan has the given stages after vm.present.
func addressed(name string, learn any, later ...plan.Stage) bustest.Try {
	try := vm(name, with{"nics": []with{{"network": "default", "mac": mac}}})
	if learn != nil {
		try.With["learn_address"] = learn
	}
	try.Plan = &plan.Plan{
		Targets: []plan.Target{{Name: name, Parent: try.Parent}},
		Stages:  []plan.Stage{{Name: "stage", Action: try.Action.Name, Targets: []int{0}}},
	}
	for _, stage := range later {
		stage.Name, stage.Targets, stage.After = "later", []int{0}, []int{0}
		try.Plan.Stages = append(try.Plan.Stages, stage)
	}
	return try
}

func TestTheBestAddressIsLearnt(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(addressed("ctl01", nil))
	leases := []hypervisor.Lease{lease("192.0.2.1", 100), lease("192.0.2.2", 200)}
	for _, c := range []struct {
		want  string
		known virtsim.Addresses
	}{
		{"192.0.2.2", virtsim.Addresses{Leases: leases, ARP: ips("192.0.2.9")}},
		{"192.0.2.2", virtsim.Addresses{Leases: leases, Agent: ips("fe80::1 169.254.0.7 2001:db8::1")}},
		{"192.0.2.3", virtsim.Addresses{Leases: leases, Agent: ips("2001:db8::1 192.0.2.3 192.0.2.4")}},
		{"2001:db8::1", virtsim.Addresses{Agent: ips("fe80::1 2001:db8::1")}},
		{"192.0.2.9", virtsim.Addresses{ARP: ips("192.0.2.9")}},
		{"", virtsim.Addresses{ARP: ips("192.0.2.8 192.0.2.9")}},
		{"", virtsim.Addresses{Agent: ips("127.0.0.1 ::1 fe80::1 169.254.0.7 0.0.0.0 2001:db8::1%x ::ffff:127.0.0.1")}},
	} {
		s.SetAddresses("kvm01", mac, c.known)
		assert.Equal(t, c.want, s.succeeds(addressed("ctl01", nil)).Address, "%+v", c.known)
	}
}

func TestAnEarlierVMsAddressIsNotLearnt(t *testing.T) {
	old := lease("192.0.2.1", 100)
	for name, c := range map[string]struct{ before, after virtsim.Addresses }{
		"lease": {
			virtsim.Addresses{Leases: []hypervisor.Lease{old}, ARP: ips("192.0.2.1")},
			virtsim.Addresses{Leases: []hypervisor.Lease{old, lease("192.0.2.2", 90)}},
		},
		"renewed lease": {
			virtsim.Addresses{Leases: []hypervisor.Lease{lease("192.0.2.2", 100)}},
			virtsim.Addresses{Leases: []hypervisor.Lease{lease("192.0.2.2", 101)}},
		},
		"ARP": {virtsim.Addresses{ARP: ips("192.0.2.1")}, virtsim.Addresses{ARP: ips("192.0.2.1 192.0.2.2")}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.SetAddresses("kvm01", mac, c.before)
			s.serve()
			try := addressed("ctl01", true)
			try.Timeout = time.Minute
			s.fails(try, "no_address", "libvirt knows no address for its first NIC")
			try.Timeout, try.Retry = 1000*time.Hour, true
			opened := s.Open(try)
			opened.Progress("no address for it yet")
			s.SetAddresses("kvm01", mac, c.after)
			assert.Equal(t, with{"address": "192.0.2.2"}, opened.Result().Outputs)
		})
	}
}

func TestOnlyAPlanThatNeedsAnAddressWaitsForOne(t *testing.T) {
	s := newSite(t)
	s.serve()
	connects := plan.Stage{Action: "port.wait"}
	given := addressed("ctl01", nil, connects)
	given.Plan.Targets[0].Address, given.Address = "192.0.2.50", "192.0.2.50"
	unneeded := []bustest.Try{given, addressed("ctl01", false, connects), addressed("ctl02.example", nil, connects)}
	for _, try := range append(unneeded, addressed("ctl01", nil, plan.Stage{Action: "salt.registered"})) {
		assert.Equal(t, "running on kvm01", s.succeeds(try).Message)
	}
	for _, later := range []plan.Stage{connects, {Action: "salt.state", Paths: []string{plan.PathAddress}}} {
		began := s.Clock.Now()
		assert.Contains(t, s.succeeds(addressed("ctl01", nil, later)).Message, "neither libvirt nor DNS knows its address")
		assert.GreaterOrEqual(t, s.Clock.Since(began), 2*time.Minute)
	}
	usesOutput := addressed("ctl01", nil, plan.Stage{Action: "salt.state", Paths: []string{"stages.stage.outputs.address"}})
	usesOutput.Timeout = time.Minute
	s.fails(usesOutput, "no_address", "")
	short := addressed("ctl01", nil, connects)
	short.Timeout = 30 * time.Second
	assert.Equal(t, api.Succeeded, s.Do(short).Status)

	s.SetAddresses("kvm01", mac, virtsim.Addresses{Agent: ips("192.0.2.1")})
	assert.Equal(t, "running on kvm01 at 192.0.2.1", s.succeeds(addressed("ctl01", nil, connects)).Message)
	for _, try := range unneeded {
		assert.Empty(t, s.succeeds(try).Address)
	}
}

func TestATwinIsSoughtAtThePlansAddressAndNotAtAnEarlierRuns(t *testing.T) {
	s := newSite(t)
	var moved atomic.Bool
	s.cfg.Hypervisors = []string{"kvm02"}
	s.cfg.Dial = func(ctx context.Context, host hypervisor.Host) (hypervisor.Conn, error) {
		if moved.Load() && host.Address == "192.0.2.2" {
			return nil, errors.New("no route to host")
		}
		return s.Dial(ctx, host)
	}
	s.serve()
	earlier := vm("ctl01", nil)
	earlier.Parent, earlier.ParentAddress = "kvm02", "192.0.2.2"
	s.succeeds(earlier)

	moved.Store(true)
	try := addressed("ctl01", false)
	try.Plan.Targets = append(try.Plan.Targets,
		plan.Target{Name: "ctl02", Parent: "kvm02"}, plan.Target{Name: "kvm02", Address: "192.0.2.102"})
	try.Plan.Stages[0].Targets = []int{0, 1}
	s.fails(try, api.ReasonMismatch, "kvm02")
}
