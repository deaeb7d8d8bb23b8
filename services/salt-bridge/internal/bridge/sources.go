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

// withRetries retries a source after an error, so that a single lost response does not stop a run from starting.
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

// providedVMs returns the VMs that the hypervisors provide, sorted by name. Each hypervisor's VMs come from its own
// listing. If a hypervisor did not answer, its VMs come from the other hypervisors' listings, which usually cover the
// whole cluster.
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
