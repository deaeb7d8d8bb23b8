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

// insist asks up to three times, so that one lost answer does not refuse a run.
func (b *bridge) insist(find source) source {
	return func(ctx context.Context, target spec.Target) ([]api.Found, error) {
		for asked := 1; ; asked++ {
			found, err := find(ctx, target)
			if err == nil || asked == 3 {
				return found, err
			}
			if b.sleep(ctx, askAgain); ctx.Err() != nil {
				return nil, err
			}
		}
	}
}

func (b *bridge) minions(ctx context.Context, target spec.Target) ([]api.Found, error) {
	ids, err := b.client.Match(ctx, string(target))
	found := make([]api.Found, len(ids))
	for i, id := range ids {
		found[i].Name = id
	}
	return found, err
}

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

// providedVMs picks what each hypervisor builds from its own listing. For one that gave none, the others' will do,
// since they usually all list the whole cluster.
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
				return nil, worker.Fail(api.ReasonInvalid, "both %s and %s provide %s", other, id, vm.Name)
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
