package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
)

// There may be more hypervisors than descriptors. Those with an open try come first, and the others are watched as far as
// descriptors are spare.

// roomCheck is how often, in real time, a link finds out whether to give up its descriptor or whether one is spare.
const roomCheck = 500 * time.Millisecond

var errMadeRoom = errors.New("the connection was closed to free its descriptor")

// admit returns the descriptors with which to connect, or an error once ctx has ended.
func (l *link) admit(ctx context.Context) (*descriptors.Grant, error) {
	for {
		if grant := descriptors.TryTake(descriptors.Hosts, hypervisor.PerDial); grant != nil {
			return grant, nil
		}
		if l.needed() {
			return descriptors.Take(l.waits.Context(ctx), descriptors.Hosts, hypervisor.PerDial)
		}
		select {
		case <-l.hurry:
		case <-time.After(roomCheck):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// needed tells whether a target that has asked for this hypervisor has an open try.
func (l *link) needed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for target := range l.askers {
		if l.fleet.w.HasTry(target) {
			return true
		}
	}
	return false
}
