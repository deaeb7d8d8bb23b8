package cli

import (
	"encoding/json"
	"errors"

	"github.com/muster-fleet/muster/internal/manifest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

func (c *checked) attachInventory(plan.Source) error { return errors.ErrUnsupported }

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
