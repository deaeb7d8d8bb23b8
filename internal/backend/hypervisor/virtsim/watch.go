package virtsim

import (
	"context"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// watch queues events without limit, so that a slow reader holds up nobody. The simulator's lock guards the queue.
type watch struct {
	queue  []hypervisor.Event
	filled chan struct{}
}

func (c *conn) Watch(ctx context.Context) (map[string]hypervisor.State, <-chan hypervisor.Event, error) {
	states, events := map[string]hypervisor.State{}, make(chan hypervisor.Event)
	if err := c.call(ctx, func() error {
		for name, d := range c.host.domains {
			states[name] = d.status.State
		}
		w := &watch{filled: make(chan struct{}, 1)}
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
		case <-w.filled:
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

func (h *host) change(d *domain, state hypervisor.State, why string) {
	d.status.State = state
	h.emit(hypervisor.Event{Domain: d.Name, State: state, Why: why})
}

func (h *host) emit(event hypervisor.Event) {
	for c := range h.conns {
		for _, w := range c.watches {
			w.queue = append(w.queue, event)
			select {
			case w.filled <- struct{}{}:
			default:
			}
		}
	}
}
