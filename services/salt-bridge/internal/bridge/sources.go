package bridge

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// What salt-formula-salt reads of a hypervisor's pillar, and where Salt says that a pillar does not render.
const (
	pillarClusters = "salt:control:cluster"
	pillarEnabled  = "salt:control:enabled"
	pillarErrors   = "_errors"
)

type source = func(context.Context, action.SaltTarget) ([]api.Found, error)

// insist asks up to three times, so that one lost answer does not refuse a run.
func (b *bridge) insist(find source) source {
	return func(ctx context.Context, target action.SaltTarget) ([]api.Found, error) {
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

func (b *bridge) minions(ctx context.Context, target action.SaltTarget) ([]api.Found, error) {
	ids, err := b.client.Match(ctx, string(target))
	found := make([]api.Found, len(ids))
	for i, id := range ids {
		found[i].Name = id
	}
	return found, err
}

func (b *bridge) controlledVMs(ctx context.Context, target action.SaltTarget) ([]api.Found, error) {
	hypervisors, err := b.client.Match(ctx, string(target))
	if err != nil || len(hypervisors) == 0 {
		return nil, err
	}
	pillars, err := b.client.Pillar(ctx, hypervisors, pillarClusters, pillarEnabled, pillarErrors)
	if err != nil {
		return nil, err
	}
	listings := map[string][]api.Found{}
	for _, id := range slices.Sorted(maps.Keys(pillars)) {
		if listings[id], err = listedVMs(pillars[id]); err != nil {
			return nil, worker.Fail(api.ReasonInvalid, "the pillar of %s: %v", id, err)
		}
	}
	return providedVMs(hypervisors, listings)
}

// providedVMs picks what each hypervisor builds from its own listing. For one that gave none, the others' will do,
// since they usually all list the whole cluster.
func providedVMs(hypervisors []string, listings map[string][]api.Found) ([]api.Found, error) {
	parents := map[string]string{}
	for _, id := range hypervisors {
		listing, answered := listings[id]
		if !answered {
			listing = slices.Concat(slices.Collect(maps.Values(listings))...)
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
			return nil, fmt.Errorf("%s does not answer, and no other hypervisor lists its VMs", id)
		}
	}
	var found []api.Found
	for _, name := range slices.Sorted(maps.Keys(parents)) {
		found = append(found, api.Found{Name: name, Parent: parents[name]})
	}
	return found, nil
}

// listedVMs returns the VMs in a hypervisor's pillar, whoever provides them. Its errors quote no value.
func listedVMs(pillar map[string]json.RawMessage) ([]api.Found, error) {
	missing := func(path string) bool { return slices.Contains([]string{``, `""`, `null`}, string(pillar[path])) }
	if !missing(pillarErrors) {
		return nil, errors.New("it does not render; see the master's log")
	}
	if missing(pillarClusters) || string(pillar[pillarEnabled]) == "false" {
		return nil, nil
	}
	var clusters map[string]json.RawMessage
	if json.Unmarshal(pillar[pillarClusters], &clusters) != nil {
		return nil, errors.New(pillarClusters + " is not a map")
	}
	var vms []api.Found
	for _, key := range slices.Sorted(maps.Keys(clusters)) {
		var cluster struct {
			Engine, Domain string
			Node           map[string]struct{ Name, Provider string }
		}
		switch err := json.Unmarshal(clusters[key], &cluster); {
		case strings.HasPrefix(cluster.Engine, "***"):
			return nil, errors.New("Salt masks its values") //nolint:staticcheck // a proper name
		case cluster.Engine != "virt": // a cloud's nodes have another form
			continue
		case err != nil || cluster.Domain == "":
			return nil, fmt.Errorf("%s:%s needs a domain, and nodes whose name and provider are text", pillarClusters, key)
		}
		for key, node := range cluster.Node {
			vms = append(vms, api.Found{Name: cmp.Or(node.Name, key) + "." + cluster.Domain, Parent: node.Provider})
		}
	}
	return vms, nil
}
