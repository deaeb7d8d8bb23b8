package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/process/panics"
)

// A census waits censusLimit for a hypervisor, and asks a silent one again after censusPause. Both are in real time.
const (
	censusLimit = 10 * time.Second
	censusPause = time.Minute
)

// Census knows which domains some hypervisors have. It asks each once, over a connection that it closes again,
// and passes over those that do not answer: they may be dead, or not yet deployed.
type Census struct {
	fleet *Fleet
	// waits are those of whoever has the lock, which hold up all who need it.
	waits descriptors.Relay

	mu sync.Mutex
	// pending holds the hypervisors that have not answered, and when each was last asked.
	pending map[hypervisor.Host]time.Time
	holders map[string][]hypervisor.Host // by domain
}

// Census returns a census of these hypervisors and the configured ones. It asks none of them yet.
func (f *Fleet) Census(hosts []hypervisor.Host) *Census {
	c := &Census{fleet: f, pending: map[hypervisor.Host]time.Time{}, holders: map[string][]hypervisor.Host{}}
	if f.cfg.Single {
		return c
	}
	byName := map[string]hypervisor.Host{}
	for _, name := range f.cfg.Hosts {
		byName[name] = hypervisor.Host{Name: name}
	}
	for _, host := range hosts {
		byName[host.Name] = host
	}
	for _, host := range byName {
		c.pending[host] = time.Time{}
	}
	return c
}

// Elsewhere returns the state of a domain on each hypervisor that has it, other than its parent.
func (c *Census) Elsewhere(ctx context.Context, domain, parent string) (map[string]hypervisor.State, error) {
	found := map[string]hypervisor.State{}
	for _, host := range c.holdersOf(ctx, domain, parent) {
		if host.Name == parent {
			continue
		}
		states, err := c.fleet.states(ctx, host) // the domain may have been removed since
		if err != nil {
			return nil, errors.New("ask " + host.Name + ", which has a domain of this name: " + err.Error())
		}
		if state, exists := states[domain]; exists {
			found[host.Name] = state
		}
	}
	return found, context.Cause(ctx)
}

func (c *Census) holdersOf(ctx context.Context, domain, parent string) []hypervisor.Host {
	defer c.waits.Join(ctx)()
	ctx = c.waits.Context(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	due := slices.DeleteFunc(slices.Collect(maps.Keys(c.pending)), func(host hypervisor.Host) bool {
		return host.Name == parent || time.Since(c.pending[host]) < censusPause
	})
	states, errs := make([]map[string]hypervisor.State, len(due)), make([]error, len(due))
	var asking sync.WaitGroup
	for i, host := range due {
		asking.Go(func() {
			states[i], errs[i] = panics.CatchValue(ctx, func() (map[string]hypervisor.State, error) {
				return c.fleet.states(ctx, host)
			})
		})
	}
	asking.Wait()
	for i, host := range due {
		switch {
		case errs[i] == nil:
			delete(c.pending, host)
			for name := range states[i] {
				c.holders[name] = append(c.holders[name], host)
			}
		case ctx.Err() == nil:
			c.pending[host] = time.Now()
			c.fleet.w.Log().Info().Str("hypervisor", host.Name).Err(errs[i]).Msg("cannot list its domains, to look for twins")
		}
	}
	return slices.Clone(c.holders[domain])
}

func (f *Fleet) states(ctx context.Context, host hypervisor.Host) (map[string]hypervisor.State, error) {
	if address, known := f.addresses.Load(host.Name); known {
		host.Address = address.(string)
	}
	grant, err := descriptors.Take(ctx, descriptors.Transfers, hypervisor.PerDial)
	if err != nil {
		return nil, err
	}
	defer grant.Release()
	ctx, cancel := context.WithTimeout(ctx, censusLimit)
	defer cancel()
	conn, err := f.cfg.Dial(ctx, host)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.States(ctx)
}
