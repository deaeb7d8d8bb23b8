package provision

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// This file asks libvirt for the address of a VM's first NIC.

const (
	// addressWait is how long a try waits for an address that would be useful, but that the plan does not demand.
	addressWait = 2 * time.Minute
	// ipv4Wait is how long a try that waits passes over IPv6 addresses. A guest often has those before DHCP has answered.
	ipv4Wait = 30 * time.Second
	// addressInterval is the time between looks. libvirt has no event for a new address.
	addressInterval = 2 * time.Second
	// questionTimeout limits each question to libvirt or DNS, in real time.
	questionTimeout = 10 * time.Second
)

// interest says how much a plan needs a VM's address.
type interest int

const (
	unwanted interest = iota
	welcome           // take the address if libvirt has it already
	useful            // wait for addressWait
	demanded          // wait until the timeout, and then fail
)

// addressSearch is what a try keeps between its looks for an address.
type addressSearch struct {
	began time.Time
	// oldARP holds the ARP entries from before the guest booted. hasOldARP is true once they have been read.
	oldARP    []netip.Addr
	hasOldARP bool
}

func (f *forecast) interestInAddress(t *worker.Task, asked *bool) interest {
	target := f.plan.Targets[f.targets[t.Target]]
	uses := func(path string) func(int) bool {
		return func(stage int) bool { return slices.Contains(f.plan.Stages[stage].Paths, path) }
	}
	connects := func(stage int) bool {
		return hasPrefix(f.plan.Stages[stage].Action, []string{"port.wait", "ssh."}) && f.awaitsGuest(stage, t)
	}
	switch later := f.later(t.Target); {
	case asked != nil && !*asked:
		return unwanted
	case asked != nil, slices.ContainsFunc(later, uses("stages."+t.Stage+".outputs."+spec.AddressOutput)):
		return demanded
	case target.Address != "" || target.FoundAt != "" || f.isInMAAS(t.Target):
		return unwanted
	case slices.ContainsFunc(later, connects), slices.ContainsFunc(later, uses(plan.PathAddress)):
		return useful
	}
	return welcome
}

// learnAddress passes a running VM's address to Task.Learn. It returns a remark for the result's message, or an error if
// the try must go on waiting, or fail.
func (c creation) learnAddress(ctx context.Context, domain hypervisor.Domain) (remark string, err error) {
	t := c.task
	f, err := c.forecast(ctx, t)
	if err != nil {
		return "", err
	}
	need := f.interestInAddress(t, c.params.LearnAddress)
	if need == unwanted || len(domain.NICs) == 0 {
		return "", nil
	}
	if c.search.began.IsZero() {
		c.search.began = t.Now()
	}
	waited := t.Since(c.search.began)
	mayWait := !t.Last() && (need == demanded || need == useful && waited < addressWait && !t.Check)
	address, err := c.findAddress(ctx, domain, !mayWait || t.Check || waited >= ipv4Wait)
	switch found := address.IsValid(); {
	case need != demanded && (found || need == useful) && c.hasName(ctx):
		return "", nil // later stages reach the VM by its name, which may lead to another NIC than the first
	case found:
		t.Learn(address.String())
		return " at " + address.String(), nil
	case need == demanded && err != nil:
		return "", err
	case mayWait:
		t.LookAgainIn(addressInterval)
		return "", worker.Waiting("running on %s, but libvirt knows no address for it yet", c.host)
	case need == demanded:
		return "", worker.Fail(spec.ReasonNoAddress, "running on %s, but libvirt knows no address for its first NIC; that takes "+
			"a libvirt network with DHCP, or qemu-guest-agent in the guest%s", c.host, c.consoleNote(ctx))
	case need == useful:
		return "; neither libvirt nor DNS knows its address (set learn_address: true to wait longer, or false not to wait)", nil
	}
	return "", nil
}

func (c creation) hasName(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, questionTimeout)
	defer cancel()
	return c.Resolves(ctx, c.name)
}

// findAddress returns the best address that libvirt has, or the zero value. The guest's own word comes first, then a lease,
// and then the ARP table.
func (c creation) findAddress(ctx context.Context, domain hypervisor.Domain, orIPv6 bool) (netip.Addr, error) {
	nic := domain.NICs[0]
	agentCtx, cancel := context.WithTimeout(ctx, questionTimeout)
	defer cancel()
	found, _ := c.conn.AgentAddresses(agentCtx, c.name, nic) // a guest that hangs must not hide its lease
	ctx, cancel = context.WithTimeout(ctx, questionTimeout)
	defer cancel()
	leases, err := c.conn.Leases(ctx, nic)
	found = append(found, freshLeases(leases, domain.OldLeases)...)
	if err == nil && len(leases) == 0 { // otherwise the ARP table might bring back a stale lease's address
		var seen []netip.Addr
		seen, err = c.freshARP(ctx, nic)
		found = append(found, seen...)
	}
	found = slices.DeleteFunc(found, func(a netip.Addr) bool { return !a.IsGlobalUnicast() || a.Is4In6() || a.Zone() != "" })
	if i := slices.IndexFunc(found, netip.Addr.Is4); i >= 0 {
		return found[i], nil
	}
	if orIPv6 && len(found) > 0 {
		return found[0], nil
	}
	return netip.Addr{}, err
}

// listLeases returns the value for a new domain's OldLeases. A VM that is made again has its predecessor's MAC address, and
// libvirt goes on listing that VM's lease, although the new guest may get another address.
func (c creation) listLeases(ctx context.Context, domain hypervisor.Domain) (string, error) {
	if len(domain.NICs) == 0 {
		return "", nil
	}
	leases, err := c.conn.Leases(ctx, domain.NICs[0])
	var ids []string
	for _, lease := range leases {
		ids = append(ids, leaseID(lease))
	}
	return strings.Join(ids, " "), err
}

// leaseID changes when a lease is renewed. It is stored on hypervisors, so its form must never change.
func leaseID(lease hypervisor.Lease) string {
	return fmt.Sprintf("%s@%d", lease.Address, lease.Expires)
}

// freshLeases returns the addresses of the leases that old does not list, the newest first.
func freshLeases(leases []hypervisor.Lease, old string) (addresses []netip.Addr) {
	slices.SortStableFunc(leases, func(a, b hypervisor.Lease) int { return int(b.Expires - a.Expires) })
	for _, lease := range leases {
		if !slices.Contains(strings.Fields(old), leaseID(lease)) {
			addresses = append(addresses, lease.Address)
		}
	}
	return addresses
}

// freshARP returns the NIC's entry in the ARP table, if there is only one. Entries have no age, so for a guest that
// may have just started, only an entry that appears after the first look counts.
func (c creation) freshARP(ctx context.Context, nic hypervisor.NIC) ([]netip.Addr, error) {
	seen, err := c.conn.ARPAddresses(ctx, c.name, nic)
	if err != nil {
		return nil, err
	}
	if !c.search.hasOldARP && (c.started || c.task.Inherited || c.task.Retry) {
		c.search.oldARP, c.search.hasOldARP = slices.Clone(seen), true
	}
	seen = slices.DeleteFunc(seen, func(a netip.Addr) bool { return slices.Contains(c.search.oldARP, a) })
	if len(seen) != 1 {
		return nil, nil
	}
	return seen, nil
}
