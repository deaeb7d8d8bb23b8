package virtsim

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

type domain struct {
	hypervisor.Domain
	status hypervisor.Status
	// placeholder is true if the domain was created by Sim.Set, and therefore has no hardware.
	placeholder bool
	// live is the size with which the domain was last started.
	live hypervisor.Size
}

func (c *conn) Domain(ctx context.Context, name string) (out hypervisor.Domain, status hypervisor.Status, err error) {
	err = c.withDomain(ctx, name, func(d *domain) error {
		out, status = clone(d.Domain), d.status
		return nil
	})
	return out, status, err
}

func (c *conn) State(ctx context.Context, name string) (hypervisor.State, error) {
	_, status, err := c.Domain(ctx, name)
	return status.State, err
}

func (c *conn) LiveDomain(ctx context.Context, name string) (out hypervisor.Domain, err error) {
	err = c.withDomain(ctx, name, func(d *domain) error {
		out = d.running()
		return nil
	})
	return out, err
}

// running returns the definition that the domain is running with, or the stored one if it is stopped.
func (d *domain) running() hypervisor.Domain {
	out := clone(d.Domain)
	if d.status.State != hypervisor.Stopped && d.live != (hypervisor.Size{}) {
		out.CPUs, out.MemoryMiB = d.live.CPUs, d.live.MemoryMiB
	}
	return out
}

func (c *conn) States(ctx context.Context) (map[string]hypervisor.State, error) {
	states := map[string]hypervisor.State{}
	return states, c.call(ctx, func() error {
		for name, d := range c.host.domains {
			states[name] = d.status.State
		}
		return nil
	})
}

func (c *conn) MemoryInUse(ctx context.Context) (map[string]uint, error) {
	memory := map[string]uint{}
	return memory, c.call(ctx, func() error {
		for name, d := range c.host.domains {
			if d.status.State != hypervisor.Stopped {
				memory[name] = d.running().MemoryMiB
			}
		}
		return nil
	})
}

func (c *conn) AllDomains(ctx context.Context) (all []hypervisor.Domain, err error) {
	err = c.call(ctx, func() error {
		for _, d := range c.host.domains {
			all = append(all, clone(d.Domain))
		}
		return nil
	})
	return all, err
}

func (c *conn) Define(ctx context.Context, d hypervisor.Domain) error {
	return c.call(ctx, func() error {
		if strings.Contains(d.Name, "/") {
			return refuse("name %s cannot contain '/'", d.Name)
		}
		if c.host.domains[d.Name] != nil {
			return fmt.Errorf("%w: domain %s", hypervisor.ErrExists, d.Name)
		}
		c.host.domains[d.Name] = &domain{Domain: clone(d), status: hypervisor.Status{State: hypervisor.Stopped}}
		c.host.emit(hypervisor.Event{Domain: d.Name, State: hypervisor.Defined})
		count := c.sim.counts[d.Name]
		count.Defined++
		c.sim.counts[d.Name] = count
		return nil
	})
}

func (c *conn) Stop(ctx context.Context, name string) error {
	return c.withDomain(ctx, name, func(d *domain) error {
		switch {
		case d.status.State == hypervisor.Stopped:
		case c.sim.consumeFault(FailsToStop, name):
			return refuse("Failed to terminate process with SIGKILL: Device or resource busy (simulated)")
		default:
			c.host.change(d, hypervisor.Stopped, "destroyed")
		}
		return nil
	})
}

// Shutdown stops the domain at once, unless its guest ignores the request.
func (c *conn) Shutdown(ctx context.Context, name string) error {
	return c.withDomain(ctx, name, func(d *domain) error {
		if d.status.State != hypervisor.Running {
			return refuse("domain is not running")
		}
		if !c.sim.consumeFault(IgnoresShutdown, name) {
			c.host.change(d, hypervisor.Stopped, "shut down")
		}
		return nil
	})
}

func (c *conn) Resize(ctx context.Context, name string, size hypervisor.Size) error {
	return c.withDomain(ctx, name, func(d *domain) error {
		d.CPUs, d.MemoryMiB = size.CPUs, size.MemoryMiB
		c.host.emit(hypervisor.Event{Domain: name, State: hypervisor.Defined})
		return nil
	})
}

// ResizeObstacles has no objections, because a simulated domain has no snapshots, and only what muster gave it.
func (c *conn) ResizeObstacles(ctx context.Context, name string, _ hypervisor.Size) (hypervisor.Obstacles, error) {
	return hypervisor.Obstacles{}, c.withDomain(ctx, name, func(*domain) error { return nil })
}

func (c *conn) Undefine(ctx context.Context, name string) error {
	return c.withDomain(ctx, name, func(*domain) error {
		delete(c.host.domains, name)
		c.host.emit(hypervisor.Event{Domain: name, State: hypervisor.Undefined})
		return nil
	})
}

func (c *conn) SetAutostart(ctx context.Context, name string, on bool) error {
	return c.withDomain(ctx, name, func(d *domain) error {
		d.status.Autostart = on
		return nil
	})
}

// Start keeps starting the domain even if ctx ends or the connection is closed, as libvirt does.
func (c *conn) Start(ctx context.Context, name string) error {
	started := make(chan struct{})
	if err := c.withDomain(ctx, name, func(d *domain) error {
		if err := c.checkCanStart(d); err != nil {
			return err
		}
		d.status.State, d.live = hypervisor.Starting, d.Size()
		c.sim.running.Go(func() { c.sim.start(c.host, d, started) })
		return nil
	}); err != nil {
		return err
	}
	select {
	case <-started:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-c.life.Done():
		return errClosed
	}
}

func (c *conn) checkCanStart(d *domain) error {
	if d.status.State != hypervisor.Stopped {
		return refuse("domain is already running")
	}
	for _, disk := range d.Disks {
		if v := c.host.volumes[path.Base(disk.Path)]; v == nil || (v.Backing != "" && c.host.volumes[v.Backing] == nil) {
			return refuse("cannot access storage file '%s'", disk.Path)
		}
	}
	if c.sim.consumeFault(FailsToStart, d.Name) {
		return refuse("cannot set up guest memory: Cannot allocate memory (simulated)")
	}
	return nil
}

func (s *Sim) start(h *host, d *domain, started chan<- struct{}) {
	select {
	case <-s.cfg.Clock.After(s.startTime(d.Name)):
	case <-s.life.Done():
		return
	}
	defer close(started)
	s.mu.Lock()
	if d.status.State != hypervisor.Starting { // the domain was stopped while it was starting
		s.mu.Unlock()
		return
	}
	if log := h.volumes[path.Base(d.ConsoleLog)]; log != nil {
		log.head, log.size = nil, 0
		log.write([]byte(d.Name + " login: (simulated)"))
	}
	count := s.counts[d.Name]
	count.Started++
	s.counts[d.Name] = count
	h.change(d, hypervisor.Running, "")
	if s.cfg.DHCP && len(d.NICs) > 0 {
		h.lease(d.NICs[0].MAC)
	}
	s.mu.Unlock()
	if s.cfg.OnStart != nil {
		s.cfg.OnStart(d.Name)
	}
}

func (c *conn) withDomain(ctx context.Context, name string, request func(*domain) error) error {
	return c.call(ctx, func() error {
		d := c.host.domains[name]
		if d == nil {
			return fmt.Errorf("%w: domain %s", hypervisor.ErrNotFound, name)
		}
		return request(d)
	})
}

func clone(d hypervisor.Domain) hypervisor.Domain {
	d.Disks, d.NICs = slices.Clone(d.Disks), slices.Clone(d.NICs)
	return d
}
