package hypervisors

import (
	"context"
	"errors"
	"time"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
)

// A site may have more hypervisors than the process has file descriptors. A hypervisor gets priority while a try on one
// of its VMs is in progress. The other hypervisors are watched only while descriptors are free.

// descriptorPollInterval is how often, in real time, a link checks the supply of file descriptors. A connected link
// checks whether it should give up its descriptor. An unconnected link checks whether any have become free.
const descriptorPollInterval = 500 * time.Millisecond

var errClosedIdle = errors.New("the idle connection was closed to free a file descriptor")

// reserveDescriptors waits for the file descriptors that a connection attempt needs. It fails only if ctx ends.
func (l *link) reserveDescriptors(ctx context.Context) (*descriptors.Grant, error) {
	for {
		if grant := descriptors.TryTake(descriptors.Hosts, hypervisor.DescriptorsPerDial); grant != nil {
			return grant, nil
		}
		if l.needed() {
			return descriptors.Take(l.descriptorWaits.Context(ctx), descriptors.Hosts, hypervisor.DescriptorsPerDial)
		}
		select {
		case <-l.connectNow:
		case <-time.After(descriptorPollInterval):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// needed reports whether a try is in progress for any VM on this hypervisor.
func (l *link) needed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for target := range l.parentNames {
		if l.manager.w.HasTry(target) {
			return true
		}
	}
	return false
}
