// Package fleet keeps one connection to each hypervisor, and publishes what happens to its domains.
// Hypervisors share nothing, so one that is frozen holds up no other.
package fleet

import (
	"context"
	"sync"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Config says how to reach the hypervisors.
type Config struct {
	Dial hypervisor.Dialer
	// Single tells that Dial reaches the same hypervisor whatever the host.
	Single bool
	// Hosts are watched without being asked for.
	Hosts []string
}

// Fleet is the hypervisors of one worker.
type Fleet struct {
	cfg      Config
	w        *worker.Worker
	requests chan request
	// addresses holds, by name, the address with which a task last named each hypervisor.
	addresses sync.Map
}

type request struct {
	host  hypervisor.Host
	reply chan *link
}

// New returns a fleet that connects to nothing until Run is called.
func New(w *worker.Worker, cfg Config) *Fleet {
	return &Fleet{cfg: cfg, w: w, requests: make(chan request)}
}

// Run keeps the connections until ctx ends. When called again it starts afresh, since another copy of the worker
// may have published in between.
func (f *Fleet) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	links := map[hypervisor.Host]*link{}
	linkTo := func(host hypervisor.Host) *link {
		if f.cfg.Single {
			host = hypervisor.Host{}
		}
		if links[host] == nil {
			l := newLink(f, host)
			links[host] = l
			running.Go(func() { l.run(ctx) })
		}
		return links[host]
	}
	if f.cfg.Single {
		linkTo(hypervisor.Host{})
	}
	for _, name := range f.cfg.Hosts {
		linkTo(hypervisor.Host{Name: name})
	}
	for {
		select {
		case r := <-f.requests:
			r.reply <- linkTo(r.host)
		case <-ctx.Done():
			return nil
		}
	}
}

// Parent returns the connection to a task's hypervisor, which the caller must not close. If there is none, it waits
// for one attempt to connect. From then on the task is woken by each change of its domain.
func (f *Fleet) Parent(ctx context.Context, t *worker.Task) (hypervisor.Conn, error) {
	if t.ParentAddress != "" {
		f.addresses.Store(t.Parent, t.ParentAddress)
	}
	r := request{hypervisor.Host{Name: t.Parent, Address: t.ParentAddress}, make(chan *link, 1)}
	select {
	case f.requests <- r:
		return (<-r.reply).connection(ctx, t.Target, t.Parent)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
