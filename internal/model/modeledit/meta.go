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

const overrides = "overrides.yml"

func metaPath(key string) []string { return []string{"parameters", "_param", key} }

// openMeta opens a cluster's file of overrides.
func (d *draft) openMeta(cluster, fileName string) (*file, error) {
	return d.open(d.classes, filepath.Join("cluster", cluster, cmp.Or(fileName, overrides)))
}

// setMeta sets a cluster parameter, and returns what became of it, if anything.
func (d *draft) setMeta(f *file, key string, value any) (state string, err error) {
	if !f.exists && !f.changed() {
		if err := d.newClass(f); err != nil {
			return "", err
		}
	}
	_, existed := f.Get(metaPath(key)...)
	if changed, err := f.set(value, metaPath(key)...); !changed || err != nil {
		return "", err
	}
	return f.record(api.WhatClusterMeta, key, existed), nil
}

// newClass refuses a second file for one class, which would fail every node.
func (d *draft) newClass(f *file) error {
	stem := strings.TrimSuffix(strings.TrimSuffix(f.path, filepath.Ext(f.path)), "/init")
	class := strings.ReplaceAll(stem, "/", ".")
	for _, other := range []string{stem, stem + "/init", class} {
		for _, extension := range []string{".yml", ".yaml"} {
			if _, err := os.Stat(filepath.Join(f.root, other+extension)); err == nil {
				return fmt.Errorf("%s cannot be created: the class %s is in %s", f.name, class, other+extension)
			}
		}
	}
	d.warn("%s is new; it takes effect where the model includes the class %s", f.name, class)
	return nil
}

func (f *file) removeMeta(key string) error {
	f.events = append(f.events, event{api.WhatClusterMeta, key, deleted})
	return f.Remove(metaPath(key)...)
}

// metaComment quotes the key only under check, as the formula does.
func (d *draft) metaComment(key, state string) string {
	if d.check {
		key = `"` + key + `"`
	}
	return fmt.Sprintf("Cluster metadata entry %s %s", key, d.tense(state))
}

// ClusterMetaPresent is reclass.cluster_meta_present.
func ClusterMetaPresent(p modelspec.ClusterMetaPresentParams) Edit {
	return func(d *draft) (*api.Edit, error) {
		if err := checked(p.Name, &p); err != nil {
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
			outcome.Changes = d.made("Meta Entry", "Cluster meta entry "+entry(p.Name, p.Value)+" has been created")
		case updated:
			outcome.Changes = map[string]any{"Old Meta Entry": entry(p.Name, old), "New Meta Entry": entry(p.Name, p.Value)}
			err = f.SetNote("", metaPath(p.Name)...) // if a classification had set it, it is now the caller's
		default:
			outcome.Comment = fmt.Sprintf("Cluster metadata entry %q already exists and is in correct state", p.Name)
		}
		return outcome, err
	}
}

// ClusterMetaAbsent is reclass.cluster_meta_absent.
func ClusterMetaAbsent(p modelspec.ClusterMetaAbsentParams) Edit {
	return func(d *draft) (*api.Edit, error) {
		if err := checked(p.Name, &p); err != nil {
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
			Changes: d.made("Meta Entry", "Cluster metadata entry "+entry(p.Name, old)+" has been deleted"),
		}, f.removeMeta(p.Name)
	}
}
