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

func (p *Provisioner) allowsOneParent() bool { return p.Hypervisors.OneDaemon && !p.SingleHost }

// checkOneParent fails if the VMs are meant for several hypervisors (parents), but the libvirt URI has no {host}
// placeholder. All the VMs would then end up on one machine. checkOneParent looks for a second parent in the plan, and
// in the metadata of the VMs that earlier runs created.
func (v vm) checkOneParent(ctx context.Context) error {
	if !v.allowsOneParent() {
		return nil
	}
	s, err := v.stage(ctx, v.task)
	if err != nil || s.parentChecked.Load() {
		return err
	}
	if len(s.parents) > 1 {
		return worker.Fail(api.ReasonInvalid, "the libvirt URI names one hypervisor, but the plan has VMs on both %s and %s; %s",
			s.parents[0], s.parents[1], oneParentAdvice)
	}
	domains, err := v.conn.AllDomains(ctx)
	if err != nil {
		return err
	}
	for _, d := range domains {
		if d.Parent != "" && d.Parent != v.host {
			return worker.Fail(api.ReasonInvalid,
				"the libvirt URI names one hypervisor, whose VM %s was created for the parent %s, not %s; %s",
				d.Name, d.Parent, v.host, oneParentAdvice)
		}
	}
	s.parentChecked.Store(true)
	return nil
}

// findTwin looks for a twin, which is a domain with the VM's name on another hypervisor. It returns the name of the
// first hypervisor on which the twin's state satisfies match, or "" if there is none.
func (v vm) findTwin(ctx context.Context, match func(hypervisor.State) bool) (string, error) {
	s, err := v.stage(ctx, v.task)
	if err != nil {
		return "", err
	}
	states, err := s.domains.Elsewhere(ctx, v.name, v.host)
	for _, host := range slices.Sorted(maps.Keys(states)) {
		if match(states[host]) {
			return host, err
		}
	}
	return "", err
}

func anyState(hypervisor.State) bool { return true }

func notStopped(state hypervisor.State) bool { return state != hypervisor.Stopped }

// checkNoTwin fails if another hypervisor has a domain with the VM's name, in a state that satisfies match. The two VMs
// would have the same name, UUID and MAC addresses. A plan can allow this with accept: [twin].
func (c creation) checkNoTwin(ctx context.Context, match func(hypervisor.State) bool) error {
	if c.accepts(spec.AcceptTwin) {
		return nil
	}
	host, err := c.findTwin(ctx, match)
	if err != nil || host == "" {
		return err
	}
	return worker.Fail(api.ReasonMismatch, "the VM already exists on %s, but its parent is %s; correct the parent, "+
		"remove the VM from %[1]s, or set accept: [twin] to have both", host, c.host)
}
