package provision

import (
	"context"
	"maps"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

const oneParentAdvice = "put {host} into MUSTER_LIBVIRT_URI, or for a one-machine lab set MUSTER_LIBVIRT_SINGLE_HOST=true"

func (p *Provisioner) allowsOneParent() bool { return p.OneDaemon && !p.SingleHost }

// checkOneParent refuses a second parent where the URI names one daemon. The other parent may be in the same plan,
// or in the metadata of a VM that an earlier run made.
func (v vm) checkOneParent(ctx context.Context) error {
	if !v.allowsOneParent() {
		return nil
	}
	s, err := v.stage(ctx, v.task)
	if err != nil || s.parentChecked.Load() {
		return err
	}
	if len(s.parents) > 1 {
		return worker.Fail(api.ReasonInvalid, "the libvirt URI names one hypervisor, and the plan has VMs on both %s and %s; %s",
			s.parents[0], s.parents[1], oneParentAdvice)
	}
	domains, err := v.conn.AllDomains(ctx)
	if err != nil {
		return err
	}
	for _, d := range domains {
		if d.Parent != "" && d.Parent != v.host {
			return worker.Fail(api.ReasonInvalid, "the libvirt URI names one hypervisor, which is %s for its VM %s, and not %s; %s",
				d.Parent, d.Name, v.host, oneParentAdvice)
		}
	}
	s.parentChecked.Store(true)
	return nil
}

// twin names another hypervisor that has a domain of the VM's name in a state that counts, or returns "".
func (v vm) twin(ctx context.Context, counts func(hypervisor.State) bool) (string, error) {
	s, err := v.stage(ctx, v.task)
	if err != nil {
		return "", err
	}
	states, err := s.census.Elsewhere(ctx, v.name, v.host)
	for _, host := range slices.Sorted(maps.Keys(states)) {
		if counts(states[host]) {
			return host, err
		}
	}
	return "", err
}

func anyState(hypervisor.State) bool { return true }

func notStopped(state hypervisor.State) bool { return state != hypervisor.Stopped }

// refuseTwin keeps a second VM with the same name, UUID and MAC addresses off the network.
func (b build) refuseTwin(ctx context.Context, counts func(hypervisor.State) bool) error {
	if b.accepts(spec.AcceptTwin) {
		return nil
	}
	host, err := b.twin(ctx, counts)
	if err != nil || host == "" {
		return err
	}
	return worker.Fail(api.ReasonMismatch, "it is on %s, and its parent is %s; correct the parent, "+
		"remove it from %[1]s, or set accept: [twin] to have both", host, b.host)
}
