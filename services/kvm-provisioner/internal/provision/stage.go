package provision

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/fleet"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// stage is what the tries of one stage share. The worker may drop it at any time, and it then starts afresh.
type stage struct {
	// parents are the hypervisors that the plan names for this backend, in any of its stages. They are sorted.
	parents []string
	// memoryMiB is what this stage gives each VM, by daemon and name.
	memoryMiB map[string]map[string]uint
	census    *fleet.Census

	// parentChecked tells that the one daemon was found to have no VM of another parent.
	parentChecked atomic.Bool
	// refreshes holds a *sync.Once for each daemon.
	refreshes sync.Map
	// builds holds, by URL, the build that this stage's first VM got of an image without a checksum.
	builds sync.Map
}

func (p *Provisioner) stage(ctx context.Context, t *worker.Task) (*stage, error) {
	return worker.FromPlan(ctx, t, func(whole *plan.Plan) *stage {
		own := slices.IndexFunc(whole.Stages, func(s plan.Stage) bool { return s.Name == t.Stage })
		hosts := hypervisorsOf(whole, whole.Stages[own].Via)
		s := &stage{
			parents: slices.Sorted(maps.Keys(hosts)), memoryMiB: map[string]map[string]uint{},
			census: p.Fleet.Census(slices.Collect(maps.Values(hosts))),
		}
		for _, i := range workingTargets(whole.Stages[own]) {
			var memory action.Size
			if json.Unmarshal(whole.Params(own, i)["memory"], &memory) != nil {
				continue // the stage makes no VMs, or the size is a reference
			}
			daemon := p.daemon(whole.Targets[i].Parent)
			if s.memoryMiB[daemon] == nil {
				s.memoryMiB[daemon] = map[string]uint{}
			}
			s.memoryMiB[daemon][whole.Targets[i].Name] = inMiB(memory)
		}
		return s
	})
}

// refreshPool has libvirt read the pool once in a stage, to find what another hypervisor has put there.
// A pool that is too busy for that is used as libvirt knows it, which overwrites nothing.
func (v vm) refreshPool(ctx context.Context) error {
	s, err := v.stage(ctx, v.task)
	if err != nil {
		return err
	}
	once, _ := s.refreshes.LoadOrStore(v.daemon(v.host), new(sync.Once))
	once.(*sync.Once).Do(func() { _ = v.conn.Refresh(ctx, v.Pool) })
	return nil
}

// daemon returns a key that two parents share if their VMs go to the same libvirtd.
func (p *Provisioner) daemon(parent string) string {
	if p.OneDaemon {
		return ""
	}
	return parent
}

// hypervisorsOf returns, by name, the parents of the targets that a plan gives to one backend of this service.
func hypervisorsOf(whole *plan.Plan, via string) map[string]hypervisor.Host {
	hosts := map[string]hypervisor.Host{}
	actions := []string{spec.Present.Name, spec.Wait.Name, spec.Absent.Name}
	for _, s := range whole.Stages {
		if s.Via != via || !slices.Contains(actions, s.Action) {
			continue
		}
		for _, i := range workingTargets(s) {
			hosts[whole.Targets[i].Parent] = hypervisor.Host{Name: whole.Targets[i].Parent}
		}
	}
	for _, target := range whole.Targets {
		if _, isParent := hosts[target.Name]; isParent {
			hosts[target.Name] = hypervisor.Host{Name: target.Name, Address: cmp.Or(target.Address, target.FoundAt)}
		}
	}
	return hosts
}

func workingTargets(s plan.Stage) []int {
	ignored := slices.Sorted(slices.Values(s.Ignored))
	return slices.DeleteFunc(slices.Clone(s.Targets), func(i int) bool {
		_, found := slices.BinarySearch(ignored, i)
		return found
	})
}
