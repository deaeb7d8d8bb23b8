package bridge

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// What salt-formula-salt reads of a hypervisor's pillar, and where Salt says that a pillar does not render.
const (
	pillarClusters = "salt:control:cluster"
	pillarEnabled  = "salt:control:enabled"
	pillarErrors   = "_errors"
)

// entry is a cluster or a node in one hypervisor's pillar.
type entry struct {
	hypervisor, path, key string
	// domain is the cluster's.
	domain string
}

// listVMs returns the VMs in the pillar of each hypervisor that answers, whoever provides them. For each hypervisor that
// answers with an error instead, it returns that error.
//
// Clusters and nodes hold secrets, such as their cloud_init, and whatever a minion returns crosses Salt's event bus.
// So the pillar is walked by its keys, and the only values asked for are engines, domains, names and providers.
func (b *bridge) listVMs(ctx context.Context, hypervisors []string) (salt.Answers[[]api.Found], error) {
	status, err := b.client.Pillar(ctx, hypervisors, pillarEnabled, pillarErrors)
	listings := salt.Answers[[]api.Found]{Values: map[string][]api.Found{}, Errors: status.Errors}
	if err != nil {
		return listings, err
	}
	var roots []entry
	for _, id := range slices.Sorted(maps.Keys(status.Values)) {
		if text, isText := textAt(status.Values[id], pillarErrors); text != "" || !isText {
			return listings, badPillar(id, "it does not render; see the master's log")
		}
		if listings.Values[id] = nil; string(status.Values[id][pillarEnabled]) != "false" {
			roots = append(roots, entry{hypervisor: id, path: pillarClusters})
		}
	}
	nodeMaps, err := b.nodeMaps(ctx, roots)
	if err != nil {
		return listings, err
	}
	nodes, pillars, err := b.children(ctx, nodeMaps, "name", "provider")
	for _, node := range nodes {
		name, nameIsText := textAt(pillars[node.hypervisor], node.path+":name")
		provider, providerIsText := textAt(pillars[node.hypervisor], node.path+":provider")
		if !nameIsText || !providerIsText {
			return listings, badPillar(node.hypervisor, node.path+" needs a name and a provider that are text")
		}
		vm := api.Found{Name: cmp.Or(name, node.key) + "." + node.domain, Parent: provider}
		listings.Values[node.hypervisor] = append(listings.Values[node.hypervisor], vm)
	}
	return listings, err
}

// nodeMaps returns the `node` of each cluster whose engine is virt. A cloud's nodes have another form.
func (b *bridge) nodeMaps(ctx context.Context, roots []entry) ([]entry, error) {
	clusters, pillars, err := b.children(ctx, roots, "engine", "domain")
	var found []entry
	for _, cluster := range clusters {
		if engine, _ := textAt(pillars[cluster.hypervisor], cluster.path+":engine"); engine != "virt" {
			continue
		}
		domain, _ := textAt(pillars[cluster.hypervisor], cluster.path+":domain")
		if domain == "" {
			return nil, badPillar(cluster.hypervisor, cluster.path+" needs a domain")
		}
		found = append(found, entry{hypervisor: cluster.hypervisor, path: cluster.path + ":node", domain: domain})
	}
	return found, err
}

// children returns the entries of some maps and, by hypervisor, the given fields of each entry.
func (b *bridge) children(ctx context.Context, parents []entry, fields ...string) ([]entry, map[string]salt.Pillar, error) {
	entries, err := b.listEntries(ctx, parents)
	if err != nil || entries == nil {
		return nil, nil, err
	}
	hypervisors, paths := map[string]bool{}, map[string]bool{}
	for _, e := range entries {
		hypervisors[e.hypervisor] = true
		for _, field := range fields {
			paths[e.path+":"+field] = true
		}
	}
	asked := slices.Sorted(maps.Keys(hypervisors))
	pillars, err := b.client.UnmaskedPillar(ctx, asked, slices.Sorted(maps.Keys(paths))...)
	if err = cmp.Or(err, allAnswered(asked, pillars)); err != nil {
		return nil, nil, err
	}
	for _, id := range asked {
		if pillars.Values[id].Masked() {
			return nil, nil, badPillar(id, "Salt masks its values")
		}
	}
	return entries, pillars.Values, nil
}

// listEntries makes one request for each path, to all hypervisors that have it.
func (b *bridge) listEntries(ctx context.Context, parents []entry) ([]entry, error) {
	holders := map[string][]string{}
	for _, parent := range parents {
		holders[parent.path] = append(holders[parent.path], parent.hypervisor)
	}
	keys := map[string]salt.Answers[[]string]{}
	for path, hypervisors := range holders {
		answers, err := b.client.PillarKeys(ctx, hypervisors, path)
		if err = cmp.Or(err, allAnswered(hypervisors, answers)); err != nil {
			return nil, err
		}
		keys[path] = answers
	}
	var entries []entry
	for _, parent := range parents {
		for _, key := range keys[parent.path].Values[parent.hypervisor] {
			if strings.Contains(key, ":") {
				return nil, badPillar(parent.hypervisor, fmt.Sprintf("the key %q of %s must hold no colon", key, parent.path))
			}
			entries = append(entries, entry{parent.hypervisor, parent.path + ":" + key, key, parent.domain})
		}
	}
	return entries, nil
}

func allAnswered[T any](hypervisors []string, answers salt.Answers[T]) error {
	for _, id := range hypervisors {
		if _, answered := answers.Values[id]; !answered {
			return noAnswer(id, answers.Errors[id])
		}
	}
	return nil
}

func noAnswer(hypervisor, minionError string) error {
	if minionError != "" {
		return fmt.Errorf("%s answers with an error (%s)", hypervisor, minionError)
	}
	return fmt.Errorf("%s does not answer", hypervisor)
}

// textAt gives an empty text for a value that is missing or null.
func textAt(pillar salt.Pillar, path string) (text string, isText bool) {
	isText = pillar[path] == nil || json.Unmarshal(pillar[path], &text) == nil
	return text, isText
}

// badPillar must be given no value of the pillar.
func badPillar(hypervisor, fault string) error {
	return worker.Fail(api.ReasonInvalid, "the pillar of %s: %s", hypervisor, fault)
}
