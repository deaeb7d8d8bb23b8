package bridge

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

type source = func(context.Context, spec.Target) ([]api.Found, error)

// sourceAttempts is how many times a source is queried before its error is reported.
const sourceAttempts = 3

// withRetries wraps a function that finds targets, and retries the function after an error. A single lost response then
// does not stop a run from starting.
func (b *bridge) withRetries(find source) source {
	return func(ctx context.Context, target spec.Target) ([]api.Found, error) {
		for attempt := 1; ; attempt++ {
			found, err := find(ctx, target)
			if err == nil || attempt == sourceAttempts {
				return found, err
			}
			b.sleep(ctx, retryDelay)
			if ctx.Err() != nil {
				return nil, err
			}
		}
	}
}

// minions implements the salt source.
func (b *bridge) minions(ctx context.Context, target spec.Target) ([]api.Found, error) {
	ids, err := b.client.Match(ctx, string(target))
	found := make([]api.Found, len(ids))
	for i, id := range ids {
		found[i].Name = id
	}
	return found, err
}

// controlledVMs implements the salt_control source.
func (b *bridge) controlledVMs(ctx context.Context, target spec.Target) ([]api.Found, error) {
	hypervisors, err := b.client.Match(ctx, string(target))
	if err != nil || len(hypervisors) == 0 {
		return nil, err
	}
	listings, err := b.listVMs(ctx, hypervisors)
	if err != nil {
		return nil, err
	}
	return providedVMs(hypervisors, listings)
}

// providedVMs returns the VMs that the given hypervisors host, sorted by name. A hypervisor's VMs are normally read
// from its own pillar. If a hypervisor did not answer, its VMs are read from the other hypervisors' pillars, which
// usually list the whole cluster.
func providedVMs(hypervisors []string, listings salt.Answers[[]api.Found]) ([]api.Found, error) {
	parents := map[string]string{}
	for _, id := range hypervisors {
		listing, answered := listings.Values[id]
		if !answered {
			listing = slices.Concat(slices.Collect(maps.Values(listings.Values))...)
		}
		provides := false
		for _, vm := range listing {
			if vm.Parent != id {
				continue
			}
			if other := cmp.Or(parents[vm.Name], id); other != id {
				return nil, worker.Fail(api.ReasonInvalid,
					"both %s and %s provide %s; give the VM the same provider in both pillars", other, id, vm.Name)
			}
			parents[vm.Name], provides = id, true
		}
		if !answered && !provides {
			return nil, fmt.Errorf("%w, and no other hypervisor lists its VMs", noAnswer(id, listings.Errors[id]))
		}
	}
	var found []api.Found
	for _, name := range slices.Sorted(maps.Keys(parents)) {
		found = append(found, api.Found{Name: name, Parent: parents[name]})
	}
	return found, nil
}
