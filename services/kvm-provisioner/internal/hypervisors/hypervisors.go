// Package hypervisors keeps one connection to each hypervisor, and publishes the state changes of its domains as
// events. Each connection has its own goroutine, so a frozen hypervisor does not delay the others.
package hypervisors

import (
	"cmp"
	"context"
	"sync"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Config says how to reach the hypervisors.
type Config struct {
	Dial hypervisor.Dialer
	// OneDaemon is true if Dial reaches the same libvirtd for every host. That is the case if the libvirt URI has no
	// {host} placeholder.
	OneDaemon bool
	// Hosts are watched from the start, even if no task refers to them. It maps each name to an address, which may be empty.
	Hosts map[string]string
}

// Manager holds one worker's connections to its hypervisors.
type Manager struct {
	cfg      Config
	w        *worker.Worker
	requests chan linkRequest
	contacts *contacts // set by Run
	// addresses maps a hypervisor's name to the address that a task last gave for it.
	addresses sync.Map
}

// linkRequest asks Run's goroutine for the link that maintains the connection to a hypervisor.
type linkRequest struct {
	host  hypervisor.Host
	reply chan *link
}

// New returns a Manager, which opens no connection until Run is called.
func New(w *worker.Worker, cfg Config) *Manager {
	return &Manager{cfg: cfg, w: w, requests: make(chan linkRequest)}
}

// Run maintains the connections until ctx ends. Each call of Run publishes every domain's state again, because another
// copy of the worker may have published events since the last call.
func (m *Manager) Run(ctx context.Context) error {
	m.contacts = &contacts{w: m.w, connected: map[string]int{}, recalled: m.w.Recall(ctx)}
	if !m.cfg.OneDaemon {
		m.w.ReportContact("", nil) // each hypervisor's link reports for itself
	}
	var running sync.WaitGroup
	defer running.Wait()
	links := map[hypervisor.Host]*link{}
	linkTo := func(host hypervisor.Host) *link {
		if m.cfg.OneDaemon {
			host = hypervisor.Host{}
		}
		if links[host] == nil {
			l := newLink(m, host)
			links[host] = l
			running.Go(func() { l.run(ctx) })
		}
		return links[host]
	}
	if m.cfg.OneDaemon {
		linkTo(hypervisor.Host{})
	}
	for name, address := range m.cfg.Hosts {
		linkTo(hypervisor.Host{Name: name, Address: address})
	}
	for {
		select {
		case r := <-m.requests:
			r.reply <- linkTo(r.host)
		case <-ctx.Done():
			return nil
		}
	}
}

// locate gives a host the address at which a run would dial it: its own, else the one that a task last gave, else the
// one in the settings. Its own comes first, because that task may belong to a run from before the host was renumbered.
func (m *Manager) locate(host hypervisor.Host) hypervisor.Host {
	stored, _ := m.addresses.Load(host.Name)
	lastUsed, _ := stored.(string)
	host.Address = cmp.Or(host.Address, lastUsed, m.cfg.Hosts[host.Name])
	return host
}

// Connect returns the shared connection to a task's hypervisor. The caller must not close it. If the hypervisor is not
// connected, Connect waits for one connection attempt. After the call, each state change of the task's domain wakes the
// task.
func (m *Manager) Connect(ctx context.Context, t *worker.Task) (hypervisor.Conn, error) {
	host := hypervisor.Host{Name: t.Parent, Address: cmp.Or(t.ParentAddress, m.cfg.Hosts[t.Parent])}
	if t.ParentAddress != "" {
		m.addresses.Store(t.Parent, t.ParentAddress)
	}
	r := linkRequest{host, make(chan *link, 1)}
	select {
	case m.requests <- r:
		l := <-r.reply
		return l.connection(ctx, t.Target, t.Parent)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
