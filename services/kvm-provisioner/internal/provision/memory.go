package provision

import (
	"context"
	"maps"
	"sync"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// startingVMs tracks the VMs that this worker is starting on one libvirtd.
type startingVMs struct {
	mu        sync.Mutex
	memoryMiB map[string]uint // by VM name
}

// checkStageFits fails unless the hypervisor has enough memory for its running domains plus all the VMs that the stage
// puts on it. If a stage is too large for a hypervisor, none of its VMs is created there.
func (c creation) checkStageFits(ctx context.Context, totalMiB uint) error {
	if c.task.Check {
		f, err := c.forecast(ctx, c.task)
		if err != nil {
			return err
		}
		return c.checkForecastMemory(ctx, f, f.current, totalMiB)
	}
	s, err := c.stage(ctx, c.task)
	if err != nil {
		return err
	}
	inUse, err := c.conn.MemoryInUse(ctx)
	if err != nil {
		return err
	}
	needs := map[string]uint{}
	maps.Copy(needs, s.memoryMiB[c.daemonKey(c.host)])
	needs[c.name] = inMiB(c.params.Memory)
	maps.Copy(needs, inUse)
	return c.checkTotalMemory(needs, totalMiB)
}

// checkForecastMemory is like checkStageFits, for the hypervisor as the plan's other stages would leave it for a vm.present
// stage. If the VM fits only once other VMs have been removed, the try waits for those that can be removed meanwhile.
func (c creation) checkForecastMemory(ctx context.Context, f *forecast, stage int, totalMiB uint) error {
	const shownNames = 3
	inUse, err := c.conn.MemoryInUse(ctx)
	if err != nil {
		return err
	}
	n := f.memoryNeeds(stage, c.name, c.daemonKey(c.host), inUse)
	check := func(needs map[string]uint) error {
		needs[c.name] = inMiB(c.params.Memory)
		return c.checkTotalMemory(needs, totalMiB)
	}
	if err := check(n.atEnd); err != nil {
		return outOfRoom(c.task, err)
	}
	removal := f.plan.Stages[n.removedIn]
	advice := "list the VMs that free memory first"
	if n.removedIn != f.topLevel(stage) {
		advice += ", or set barrier: true on stage " + removal.Name
	}
	switch {
	case check(n.atBest) != nil:
		return outOfRoom(c.task, worker.Fail(spec.ReasonDoesNotFit,
			"%s has memory for the VM only once stage %s has removed %s, "+
				"which it cannot do before this VM's turn is over; %s", c.host, removal.Name, brief.Join(n.late, shownNames), advice))
	case check(n.atWorst) != nil:
		return worker.Waiting("%s has memory for the VM only once stage %s has removed other VMs (%s); still waiting for %s",
			c.host, removal.Name, advice, brief.Join(n.slow, shownNames))
	}
	return nil
}

// checkGrowthFits fails unless the hypervisor has memory for a running VM to grow. Each other VM of the stage counts with
// the larger of its present and its planned memory, because the order of their resizes is open.
func (c creation) checkGrowthFits(ctx context.Context, totalMiB uint) error {
	s, err := c.stage(ctx, c.task)
	if err != nil {
		return err
	}
	needs, err := c.conn.MemoryInUse(ctx)
	if err != nil || inMiB(c.params.Memory) <= needs[c.name] {
		return err
	}
	for name, planned := range s.memoryMiB[c.daemonKey(c.host)] {
		needs[name] = max(needs[name], planned)
	}
	needs[c.name] = inMiB(c.params.Memory)
	if err = c.checkTotalMemory(needs, totalMiB); err != nil {
		// In a check, an earlier stage may not have freed its memory yet.
		c.task.DependsOn(func(u worker.Unapplied) bool { return !u.Waits && u.Uses("vm.") || changesHypervisor(c.task, u) })
	}
	return err
}

// reserveMemory reserves memory for a VM that is about to start. With check_fit, it fails if the VM does not fit next
// to the VMs that are running or starting, including those of other runs. The caller must call release once the start
// has succeeded or failed.
func (c creation) reserveMemory(ctx context.Context, memoryMiB uint) (release func(), err error) {
	if c.resources == nil && c.params.CheckFit {
		resources, err := c.conn.Resources(ctx, c.Pool)
		if err != nil {
			return nil, err
		}
		c.resources = &resources
	}
	if c.task.Check && c.params.CheckFit {
		return func() {}, c.checkStageFits(ctx, c.resources.MemoryMiB)
	}
	entry, _ := c.starting.LoadOrStore(c.daemonKey(c.host), &startingVMs{memoryMiB: map[string]uint{}})
	s := entry.(*startingVMs)
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.params.CheckFit && !c.shutDownInThisTry() { // the fit was checked before the shutdown
		needs, err := c.conn.MemoryInUse(ctx)
		if err != nil {
			return nil, err
		}
		maps.Copy(needs, s.memoryMiB)
		needs[c.name] = memoryMiB
		if err := c.checkTotalMemory(needs, c.resources.MemoryMiB); err != nil {
			return nil, err
		}
	}
	s.memoryMiB[c.name] = memoryMiB
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.memoryMiB, c.name)
	}, nil
}

func (c creation) checkTotalMemory(needsMiB map[string]uint, totalMiB uint) error {
	var sum, count uint
	for _, need := range needsMiB {
		sum, count = sum+need, count+min(need, 1)
	}
	if sum <= totalMiB {
		return nil
	}
	return worker.Fail(spec.ReasonDoesNotFit, "%s has %s of memory, but its %d VMs need %s together %s",
		c.host, mebibytes(totalMiB), count, mebibytes(sum), fitAdvice)
}
