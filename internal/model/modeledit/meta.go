package modeledit

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	modelspec "github.com/muster-fleet/muster/services/reclass/spec"
)

const overridesFile = "overrides.yml"

// metaPath returns the YAML path of a cluster parameter. The formula calls these parameters "cluster metadata".
func metaPath(key string) []string { return []string{"parameters", "_param", key} }

// openMeta opens the class file that holds a cluster's parameters: cluster/<cluster>/<fileName>. cluster may be empty,
// and fileName defaults to overrides.yml.
func (d *draft) openMeta(cluster, fileName string) (*file, error) {
	return d.open(d.classes, filepath.Join("cluster", cluster, cmp.Or(fileName, overridesFile)))
}

// setMeta sets a cluster parameter. It returns created, updated, or "" if the parameter already had that value.
func (d *draft) setMeta(f *file, key string, value any) (state string, err error) {
	if !f.exists && !f.changed() {
		if err := d.checkNewClass(f); err != nil {
			return "", err
		}
	}
	_, existed := f.Get(metaPath(key)...)
	if changed, err := f.set(value, metaPath(key)...); !changed || err != nil {
		return "", err
	}
	return f.record(api.WhatClusterMeta, key, existed), nil
}

// checkNewClass is called before the class file f is created. It returns an error if another file already defines the
// same class, because reclass refuses a model that defines a class twice. Otherwise it warns that the new class only
// affects nodes that include it.
func (d *draft) checkNewClass(f *file) error {
	stem := strings.TrimSuffix(strings.TrimSuffix(f.path, filepath.Ext(f.path)), "/init")
	class := strings.ReplaceAll(stem, "/", ".")
	for _, other := range []string{stem, stem + "/init", class} {
		for _, extension := range []string{".yml", ".yaml"} {
			if _, err := os.Stat(filepath.Join(f.root, other+extension)); err == nil {
				return fmt.Errorf("cannot create %s: the class %s is already defined in %s", f.name, class, other+extension)
			}
		}
	}
	d.warn("%s is new; it only affects nodes that include the class %s", f.name, class)
	return nil
}

func (f *file) removeMeta(key string) error {
	f.events = append(f.events, event{api.WhatClusterMeta, key, deleted})
	return f.Remove(metaPath(key)...)
}

// metaComment returns the message that salt-formula-reclass reports for a changed cluster parameter. The formula puts
// the key in quotes only in check mode.
func (d *draft) metaComment(key, state string) string {
	if d.check {
		key = `"` + key + `"`
	}
	return fmt.Sprintf("Cluster metadata entry %s %s", key, d.tense(state))
}

// ClusterMetaPresent returns the edit reclass.cluster_meta_present, which sets a cluster parameter.
func ClusterMetaPresent(p modelspec.ClusterMetaPresentParams) Edit {
	return func(d *draft) (*api.Edit, error) {
		if err := validate(p.Name, &p); err != nil {
			return nil, err
		}
		f, err := d.openMeta(p.Cluster, p.FileName)
		if err != nil {
			return nil, err
		}
		old, _ := f.Get(metaPath(p.Name)...)
		state, err := d.setMeta(f, p.Name, p.Value)
		outcome := &api.Edit{Name: p.Name, Comment: d.metaComment(p.Name, state)}
		switch state {
		case created:
			outcome.Changes = d.changesUnlessCheck("Meta Entry",
				"Cluster meta entry "+formatEntry(p.Name, p.Value)+" has been created")
		case updated:
			outcome.Changes = map[string]any{
				"Old Meta Entry": formatEntry(p.Name, old), "New Meta Entry": formatEntry(p.Name, p.Value),
			}
			// If a classification created this parameter, a comment lists the nodes that own it, and the parameter is deleted
			// with the last of those nodes. Remove that comment, so that the value set here is permanent.
			err = f.SetNote("", metaPath(p.Name)...)
		default:
			outcome.Comment = fmt.Sprintf("Cluster metadata entry %q already exists and is in correct state", p.Name)
		}
		return outcome, err
	}
}

// ClusterMetaAbsent returns the edit reclass.cluster_meta_absent, which removes a cluster parameter.
func ClusterMetaAbsent(p modelspec.ClusterMetaAbsentParams) Edit {
	return func(d *draft) (*api.Edit, error) {
		if err := validate(p.Name, &p); err != nil {
			return nil, err
		}
		f, err := d.openMeta(p.Cluster, p.FileName)
		if err != nil {
			return nil, err
		}
		old, found := f.Get(metaPath(p.Name)...)
		if !found {
			return &api.Edit{Name: p.Name, Comment: fmt.Sprintf("Cluster metadata entry %q is already absent", p.Name)}, nil
		}
		return &api.Edit{
			Name: p.Name, Comment: d.metaComment(p.Name, deleted),
			Changes: d.changesUnlessCheck("Meta Entry", "Cluster metadata entry "+formatEntry(p.Name, old)+" has been deleted"),
		}, f.removeMeta(p.Name)
	}
}
