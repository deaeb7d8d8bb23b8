package hypervisors

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/process/panics"
)

// Both durations are in real time.
const (
	// listTimeout is how long a hypervisor may take to list its domains.
	listTimeout = 10 * time.Second
	// listRetryDelay is how long a DomainIndex skips a hypervisor after failing to list its domains.
	listRetryDelay = time.Minute
)

// DomainIndex records which hypervisors have a domain of each name, so that a duplicate VM can be detected. It lists
// each hypervisor's domains once, over a temporary connection. It skips the hypervisors that do not answer, because
// they may be dead or not yet deployed.
type DomainIndex struct {
	manager *Manager
	// descriptorWaits passes on the news that the holder of mu is waiting for file descriptors. The callers that are
	// blocked on mu can then report why they are waiting.
	descriptorWaits descriptors.Relay

	mu sync.Mutex
	// pending holds the hypervisors that have not yet been listed, with the time of the last failed attempt.
	pending map[hypervisor.Host]time.Time
	// hostsByDomain maps a domain's name to the hypervisors that had such a domain when they were listed.
	hostsByDomain map[string][]hypervisor.Host
}

// NewDomainIndex returns an index that covers the given hosts and the hypervisors in Config.Hosts. The index is filled
// on first use.
func (m *Manager) NewDomainIndex(hosts []hypervisor.Host) *DomainIndex {
	index := &DomainIndex{manager: m, pending: map[hypervisor.Host]time.Time{}, hostsByDomain: map[string][]hypervisor.Host{}}
	if m.cfg.OneDaemon {
		return index
	}
	byName := map[string]hypervisor.Host{}
	for name := range m.cfg.Hosts {
		byName[name] = hypervisor.Host{Name: name}
	}
	for _, host := range hosts {
		byName[host.Name] = host
	}
	for _, host := range byName {
		index.pending[host] = time.Time{}
	}
	return index
}

// Elsewhere finds the hypervisors that have a domain of this name, apart from the VM's intended hypervisor, parent. It
// returns the domain's current state on each, keyed by the hypervisor's name.
func (index *DomainIndex) Elsewhere(ctx context.Context, domain, parent string) (map[string]hypervisor.State, error) {
	found := map[string]hypervisor.State{}
	for _, host := range index.hostsWith(ctx, domain, parent) {
		if host.Name == parent {
			continue
		}
		states, err := index.manager.states(ctx, host) // the domain may have been removed since the index was filled
		if err != nil {
			// Keep only the error's text. The caller would take a wrapped Refusal for a refusal by the VM's own hypervisor.
			return nil, fmt.Errorf("check whether %s also has a VM of this name: %s", host.Name, err.Error())
		}
		if state, exists := states[domain]; exists {
			found[host.Name] = state
		}
	}
	return found, context.Cause(ctx)
}

// hostsWith returns the hypervisors that have a domain of this name. It first fills the gaps in the index: in parallel,
// it lists the domains of each hypervisor that has not been listed yet, except parent.
func (index *DomainIndex) hostsWith(ctx context.Context, domain, parent string) []hypervisor.Host {
	defer index.descriptorWaits.Join(ctx)()
	ctx = index.descriptorWaits.Context(ctx)
	index.mu.Lock()
	defer index.mu.Unlock()
	due := slices.DeleteFunc(slices.Collect(maps.Keys(index.pending)), func(host hypervisor.Host) bool {
		return host.Name == parent || time.Since(index.pending[host]) < listRetryDelay
	})
	states, errs := make([]map[string]hypervisor.State, len(due)), make([]error, len(due))
	var listing sync.WaitGroup
	for i, host := range due {
		listing.Go(func() {
			states[i], errs[i] = panics.CatchValue(ctx, func() (map[string]hypervisor.State, error) {
				return index.manager.states(ctx, host)
			})
		})
	}
	listing.Wait()
	for i, host := range due {
		switch {
		case errs[i] == nil:
			delete(index.pending, host)
			for name := range states[i] {
				index.hostsByDomain[name] = append(index.hostsByDomain[name], host)
			}
		case ctx.Err() == nil:
			index.pending[host] = time.Now()
			index.manager.w.Log().Info().Str("hypervisor", host.Name).Err(errs[i]).
				Msg("cannot list the hypervisor's domains, so it is not checked for duplicate VMs")
		}
	}
	return slices.Clone(index.hostsByDomain[domain])
}

// states returns the state of every domain on a hypervisor, over a temporary connection.
func (m *Manager) states(ctx context.Context, host hypervisor.Host) (map[string]hypervisor.State, error) {
	grant, err := descriptors.Take(ctx, descriptors.Transfers, hypervisor.DescriptorsPerDial)
	if err != nil {
		return nil, err
	}
	defer grant.Release()
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	conn, err := m.cfg.Dial(ctx, m.locate(host))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.States(ctx)
}
