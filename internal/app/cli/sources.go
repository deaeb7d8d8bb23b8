package cli

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/muster-fleet/muster/internal/app/inventory"
	"github.com/muster-fleet/muster/internal/backend/manifest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// attachInventory also passes the inventory's groups on, so that --limit can name them as it would for Ansible.
func (c *checked) attachInventory(source plan.Source, stages []plan.Stage) error {
	var query plan.InventoryQuery
	decoder := json.NewDecoder(bytes.NewReader(source.Query))
	decoder.UseNumber()
	if err := decoder.Decode(&query); err != nil {
		return err
	}
	inv, err := inventory.Load(c.path(query.Path))
	if err != nil {
		return err
	}
	for name, hosts := range inv.Groups() {
		if name != "all" && api.CheckName(name) == nil {
			c.attached.Subsets[name] = append(c.attached.Subsets[name], hosts...)
		}
	}
	c.attached.Groups[source.Group], err = inv.Find(query, stages)
	for _, warning := range inv.Warnings {
		if !slices.Contains(c.warnings, warning) {
			c.warnings = append(c.warnings, warning)
		}
	}
	return err
}

// attachManifests makes each object a target, and a file of its own, since it may be a Secret.
func (c *checked) attachManifests(source plan.Source) error {
	var path string
	if err := json.Unmarshal(source.Query, &path); err != nil {
		return err
	}
	objects, err := manifest.Load(c.path(path))
	if err != nil {
		return err
	}
	found := make([]api.Found, len(objects))
	for i, object := range objects {
		name := path + ": " + object.Target
		c.attachFile(name, object.Text)
		own := map[string]any{"manifest": map[string]any{"file": name}}
		found[i] = api.Found{Name: object.Target, Labels: object.Labels, With: map[string]map[string]any{
			"k8s.apply": own, "k8s.wait": own, "k8s.delete": own,
		}}
	}
	c.attached.Groups[source.Group] = found
	return nil
}
