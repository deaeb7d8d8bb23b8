package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"github.com/muster-fleet/muster/internal/app/inventory"
	"github.com/muster-fleet/muster/internal/backend/manifest"
	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// No service opens a path that a plan names. The command reads the plan's inventories, manifests and files, and sends
// their content to the coordinator as attachments.

// maxFileMiB is the maximum size of a file that a plan names with {file: PATH}.
const maxFileMiB = 4

// attachSource reads the targets of an inventory or of manifests. The plan parser calls it for each such source.
func (c *checkedPlan) attachSource(source plan.Source, stages []plan.Stage) error {
	if source.Kind == plan.SourceInventory {
		return c.attachInventory(source, stages)
	}
	return c.attachManifests(source)
}

// readFile reads and attaches a file. The plan parser calls it for each {file: PATH}.
func (c *checkedPlan) readFile(path string) error {
	text, err := textfile.Read(c.resolvePath(path), maxFileMiB)
	if err != nil {
		return err
	}
	if !utf8.Valid(text) {
		return fmt.Errorf("%s is not UTF-8 text; {file: PATH} takes only text files", path)
	}
	c.attachFile(path, text)
	return nil
}

// resolvePath interprets a relative path as relative to the plan's directory.
func (c *checkedPlan) resolvePath(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(c.name), path)
}

func (c *checkedPlan) attachFile(name string, content []byte) {
	hash := blob.Name(content)
	c.attached.Files[name] = hash
	c.uploads[hash] = content
}

// attachInventory attaches the hosts that a source picks from an Ansible inventory. It also attaches the inventory's own
// groups, so that --limit can name them as it can in Ansible.
func (c *checkedPlan) attachInventory(source plan.Source, stages []plan.Stage) error {
	var query plan.InventoryQuery
	decoder := json.NewDecoder(bytes.NewReader(source.Query))
	decoder.UseNumber()
	if err := decoder.Decode(&query); err != nil {
		return err
	}
	inv, err := inventory.Load(c.resolvePath(query.Path))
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

// attachManifests makes a target of each Kubernetes object in a source's manifests. The object's text is attached as a
// file. Unlike a parameter, a file stays out of the run's log, which matters because the object may be a Secret.
func (c *checkedPlan) attachManifests(source plan.Source) error {
	var path string
	if err := json.Unmarshal(source.Query, &path); err != nil {
		return err
	}
	objects, err := manifest.Load(c.resolvePath(path))
	if err != nil {
		return err
	}
	found := make([]api.Found, len(objects))
	for i, object := range objects {
		name := path + ": " + object.Target
		c.attachFile(name, object.Text)
		params := map[string]any{"manifest": map[string]any{"file": name}}
		found[i] = api.Found{Name: object.Target, Labels: object.Labels, With: map[string]map[string]any{
			"k8s.apply": params, "k8s.wait": params, "k8s.delete": params,
		}}
	}
	c.attached.Groups[source.Group] = found
	return nil
}
