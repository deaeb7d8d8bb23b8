package provision

import (
	"context"
	"maps"
	"sync"

	"github.com/muster-fleet/muster/pkg/worker"
)

// starts are the VMs that this worker is starting on one daemon, with their memory in MiB.
type starts struct {
	mu        sync.Mutex
	memoryMiB map[string]uint
}

// fitStage refuses a VM unless the hypervisor has memory for all of the stage's VMs, beside the domains that it runs.
// So a stage that is too large for a hypervisor makes none of its VMs there.
func (b build) fitStage(ctx context.Context, totalMiB uint) error {
	s, err := b.stage(ctx, b.task)
	if err != nil {
		return err
	}
	inUse, err := b.conn.MemoryInUse(ctx)
	if err != nil {
		return err
	}
	needs := map[string]uint{}
	maps.Copy(needs, s.memoryMiB[b.daemon(b.host)])
	needs[b.name] = inMiB(b.params.Memory)
	maps.Copy(needs, inUse)
	return b.fitTogether(needs, totalMiB)
}

// reserveMemory refuses to start a VM that does not fit beside those that run or are starting, for any run.
// The caller must call release once the start has ended.
func (b build) reserveMemory(ctx context.Context, memoryMiB uint) (release func(), err error) {
	if b.resources == nil && b.params.CheckFit {
		resources, err := b.conn.Resources(ctx, b.Pool)
		if err != nil {
			return nil, err
		}
		b.resources = &resources
	}
	entry, _ := b.starting.LoadOrStore(b.daemon(b.host), &starts{memoryMiB: map[string]uint{}})
	s := entry.(*starts)
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.params.CheckFit {
		needs, err := b.conn.MemoryInUse(ctx)
		if err != nil {
			return nil, err
		}
		maps.Copy(needs, s.memoryMiB)
		needs[b.name] = memoryMiB
		if err := b.fitTogether(needs, b.resources.MemoryMiB); err != nil {
			return nil, err
		}
	}
	s.memoryMiB[b.name] = memoryMiB
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.memoryMiB, b.name)
	}, nil
}

func (b build) fitTogether(needsMiB map[string]uint, totalMiB uint) error {
	var sum uint
	for _, one := range needsMiB {
		sum += one
	}
	if sum <= totalMiB {
		return nil
	}
	return worker.Fail(reasonDoesNotFit, "%s has %s of memory, and its %d VMs need %s together %s",
		b.host, mebibytes(totalMiB), len(needsMiB), mebibytes(sum), fitAdvice)
}
