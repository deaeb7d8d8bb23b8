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

// Paths in a hypervisor's pillar. salt-formula-salt defines the first two.
const (
	pillarClusters = "salt:control:cluster"
	pillarEnabled  = "salt:control:enabled"
	pillarErrors   = "_errors" // set by Salt when the pillar does not render
)

// entry locates a map in one hypervisor's pillar, such as a cluster or a node.
type entry struct {
	// path is the full pillar path, and key is the last element of the path.
	hypervisor, path, key string
	// domain is the DNS domain of the cluster that contains the entry.
	domain string
}

// listVMs returns the VMs that each hypervisor's pillar lists, including the VMs that are assigned to other
// hypervisors. A hypervisor that answers with an error appears in Answers.Errors instead.
//
// Clusters and nodes contain secrets, for example in cloud_init, and everything that a minion returns is sent over
// Salt's event bus. So listVMs walks the pillar key by key, and fetches only the engine, domain, name and provider
// values.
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
		listings.Values[id] = nil // the hypervisor has answered, even if it lists no VMs
		if string(status.Values[id][pillarEnabled]) != "false" {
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
			return listings, badPillar(node.hypervisor, node.path+" has a name or a provider that is not a string")
		}
		vm := api.Found{Name: cmp.Or(name, node.key) + "." + node.domain, Parent: provider}
		listings.Values[node.hypervisor] = append(listings.Values[node.hypervisor], vm)
	}
	return listings, err
}

// nodeMaps returns the `node` map of each cluster whose engine is virt. It skips cloud clusters, whose nodes have a
// different format.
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

// children lists the entries of each pillar map in parents, and fetches the named fields of each entry. It returns the
// entries, and the fields' values by hypervisor.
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
	if err := cmp.Or(err, allAnswered(asked, pillars)); err != nil {
		return nil, nil, err
	}
	for _, id := range asked {
		if pillars.Values[id].Masked() {
			return nil, nil, badPillar(id, "the minion returns masked values even when asked to unmask them")
		}
	}
	return entries, pillars.Values, nil
}

// listEntries lists the entries of each pillar map in parents. It makes one request per pillar path, addressed to all
// the hypervisors that have that path.
func (b *bridge) listEntries(ctx context.Context, parents []entry) ([]entry, error) {
	hypervisorsByPath := map[string][]string{}
	for _, parent := range parents {
		hypervisorsByPath[parent.path] = append(hypervisorsByPath[parent.path], parent.hypervisor)
	}
	keys := map[string]salt.Answers[[]string]{}
	for path, hypervisors := range hypervisorsByPath {
		answers, err := b.client.PillarKeys(ctx, hypervisors, path)
		if err := cmp.Or(err, allAnswered(hypervisors, answers)); err != nil {
			return nil, err
		}
		keys[path] = answers
	}
	var entries []entry
	for _, parent := range parents {
		for _, key := range keys[parent.path].Values[parent.hypervisor] {
			if strings.Contains(key, ":") {
				problem := fmt.Sprintf("the key %q of %s must not contain a colon", key, parent.path)
				return nil, badPillar(parent.hypervisor, problem)
			}
			entries = append(entries, entry{parent.hypervisor, parent.path + ":" + key, key, parent.domain})
		}
	}
	return entries, nil
}

// allAnswered returns an error for the first hypervisor that did not answer, or that answered with an error.
func allAnswered[T any](hypervisors []string, answers salt.Answers[T]) error {
	for _, id := range hypervisors {
		if _, answered := answers.Values[id]; !answered {
			return noAnswer(id, answers.Errors[id])
		}
	}
	return nil
}

func noAnswer(hypervisor string, minionError *salt.Return) error {
	if minionError != nil {
		return fmt.Errorf("%s answers with an error (%s)", hypervisor, minionError.Text())
	}
	return fmt.Errorf("%s does not answer", hypervisor)
}

// textAt returns the string at a pillar path. A missing or null value counts as an empty string.
func textAt(pillar salt.Pillar, path string) (text string, isText bool) {
	isText = pillar[path] == nil || json.Unmarshal(pillar[path], &text) == nil
	return text, isText
}

// badPillar returns the error for an unusable pillar. The problem text must not quote a pillar value, which could be
// secret.
func badPillar(hypervisor, problem string) error {
	return worker.Fail(api.ReasonInvalid, "the pillar of %s: %s", hypervisor, problem)
}
