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
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/hypervisors"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// stage caches the data that all tries of one stage share. The worker may drop this cache at any time, and the next try
// then rebuilds the cache from the plan.
type stage struct {
	// parents are the sorted names of the hypervisors that any stage of the plan uses through this backend.
	parents []string
	// memoryMiB holds the memory of each of the stage's VMs, by daemonKey and then by VM name.
	memoryMiB map[string]map[string]uint
	// domains is used to detect that a VM already exists on a hypervisor other than the planned one.
	domains *hypervisors.DomainIndex

	// parentChecked is true once checkOneParent has passed.
	parentChecked atomic.Bool
	// refreshes maps a daemonKey to the *sync.Once that refreshes that daemon's pool.
	refreshes sync.Map
	// builds maps an image's URL to the content hash of the file that was fetched for the stage's first VM. It is used
	// only for images without a checksum.
	builds sync.Map
	// probes maps an image's URL to its *probeResult.
	probes sync.Map
}

func (p *Provisioner) stage(ctx context.Context, t *worker.Task) (*stage, error) {
	return worker.FromPlan(ctx, t, func(fullPlan *plan.Plan) *stage {
		current := slices.IndexFunc(fullPlan.Stages, func(s plan.Stage) bool { return s.Name == t.Stage })
		hosts := hypervisorsOf(fullPlan, fullPlan.Stages[current].Via)
		s := &stage{
			parents: slices.Sorted(maps.Keys(hosts)), memoryMiB: map[string]map[string]uint{},
			domains: p.connections.NewDomainIndex(slices.Collect(maps.Values(hosts))),
		}
		for _, i := range workingTargets(fullPlan.Stages[current]) {
			var memory action.Size
			if json.Unmarshal(fullPlan.Params(current, i)["memory"], &memory) != nil {
				continue // the stage creates no VMs, or the memory is an unresolved reference
			}
			daemon := p.daemonKey(fullPlan.Targets[i].Parent)
			if s.memoryMiB[daemon] == nil {
				s.memoryMiB[daemon] = map[string]uint{}
			}
			s.memoryMiB[daemon][fullPlan.Targets[i].Name] = inMiB(memory)
		}
		return s
	})
}

// refreshPool makes libvirt rescan the pool once per stage, to find the volumes that another hypervisor has created.
// The rescan fails if the pool is busy. Ignoring that error is safe, because libvirt refuses to create a volume over an
// existing file, even a file that it has not scanned.
func (v vm) refreshPool(ctx context.Context) error {
	s, err := v.stage(ctx, v.task)
	if err != nil {
		return err
	}
	once, _ := s.refreshes.LoadOrStore(v.daemonKey(v.host), new(sync.Once))
	once.(*sync.Once).Do(func() { _ = v.conn.Refresh(ctx, v.Pool) })
	return nil
}

// daemonKey identifies the libvirtd that a hypervisor's name leads to. Two names get the same key if their VMs go to
// the same libvirtd.
func (p *Provisioner) daemonKey(parent string) string {
	if p.Hypervisors.OneDaemon {
		return ""
	}
	return parent
}

// hypervisorsOf returns the hypervisors that a plan uses, by name. They are the parents of the targets of its vm.*
// stages. Only the stages whose backend is named via count.
func hypervisorsOf(fullPlan *plan.Plan, via string) map[string]hypervisor.Host {
	hosts := map[string]hypervisor.Host{}
	actions := []string{spec.Present.Name, spec.Wait.Name, spec.Absent.Name}
	for _, s := range fullPlan.Stages {
		if s.Via != via || !slices.Contains(actions, s.Action) {
			continue
		}
		for _, i := range workingTargets(s) {
			hosts[fullPlan.Targets[i].Parent] = hypervisor.Host{Name: fullPlan.Targets[i].Parent}
		}
	}
	for _, target := range fullPlan.Targets {
		if _, isParent := hosts[target.Name]; isParent {
			hosts[target.Name] = hypervisor.Host{Name: target.Name, Address: cmp.Or(target.Address, target.FoundAt)}
		}
	}
	return hosts
}

// workingTargets returns the indexes of the stage's targets that are not ignored.
func workingTargets(s plan.Stage) []int {
	ignored := slices.Sorted(slices.Values(s.Ignored))
	return slices.DeleteFunc(slices.Clone(s.Targets), func(i int) bool {
		_, found := slices.BinarySearch(ignored, i)
		return found
	})
}
