package virtsim

import (
	"context"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// watch is the event queue of one Watch call. The queue is unbounded, so that a slow reader never blocks the simulator.
// Sim.mu guards the queue.
type watch struct {
	queue    []hypervisor.Event
	notEmpty chan struct{}
}

func (c *conn) Watch(ctx context.Context) (map[string]hypervisor.State, <-chan hypervisor.Event, error) {
	states, events := map[string]hypervisor.State{}, make(chan hypervisor.Event)
	if err := c.call(ctx, func() error {
		for name, d := range c.host.domains {
			states[name] = d.status.State
		}
		w := &watch{notEmpty: make(chan struct{}, 1)}
		c.watches = append(c.watches, w)
		c.sim.running.Go(func() { c.deliver(w, events) })
		return nil
	}); err != nil {
		return nil, nil, err
	}
	return states, events, nil
}

func (c *conn) deliver(w *watch, events chan<- hypervisor.Event) {
	defer close(events)
	for {
		select {
		case <-w.notEmpty:
		case <-c.life.Done():
			return
		}
		c.sim.mu.Lock()
		batch := w.queue
		w.queue = nil
		c.sim.mu.Unlock()
		for _, event := range batch {
			select {
			case events <- event:
			case <-c.life.Done():
				return
			}
		}
	}
}

func (h *host) change(d *domain, state hypervisor.State, reason string) {
	d.status.State = state
	h.emit(hypervisor.Event{Domain: d.Name, State: state, Reason: reason})
}

func (h *host) emit(event hypervisor.Event) {
	for c := range h.conns {
		for _, w := range c.watches {
			w.queue = append(w.queue, event)
			select {
			case w.notEmpty <- struct{}{}:
			default:
			}
		}
	}
}
