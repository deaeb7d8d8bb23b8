package modeledit

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/modeltext"
	"github.com/muster-fleet/muster/pkg/api"
	modelspec "github.com/muster-fleet/muster/services/reclass/spec"
)

// generatedDir is shared by the nodes that are declared and those that are classified.
const generatedDir = "_generated"

// The notes that say where a file in generatedDir came from.
const (
	noteDeclared   = "generated from reclass:storage:node; edit it there"
	noteRegistered = "registered; reclass_nodes_cleanup leaves it alone"
)

// What a new node has in linux:system.
const (
	defaultCluster     = "default"
	defaultEnvironment = "prd"
)

const (
	nodeIsCorrect  = "Node %q already exists and it is in correct state"
	generateUndoes = "%s is declared in reclass:storage:node, so the next generate undoes this"
)

func isGenerated(path string) bool { return filepath.Dir(path) == generatedDir }

// NodePresent is reclass.node_present.
func NodePresent(p modelspec.NodePresentParams) Edit {
	return func(d *draft) (*api.Edit, error) {
		if err := checked(p.Name, &p); err != nil {
			return nil, err
		}
		f, err := d.openNode(p.Name, p.Path)
		if err != nil {
			return nil, err
		}
		if p.Path != "" && filepath.Dir(f.path) != filepath.Clean(p.Path) {
			d.warn("the node stays in %s; path only says where a new one goes", f.name)
		}
		state, err := d.setNode(f, p)
		if state == "" {
			return &api.Edit{Name: p.Name, Comment: fmt.Sprintf(nodeIsCorrect, p.Name)}, err
		}
		d.review(f, p.Name)
		return &api.Edit{
			Name: p.Name, Comment: fmt.Sprintf("Node %q %s", p.Name, d.tense(state)),
			Changes: d.made("Node", strings.ToUpper(state[:1])+state[1:]),
		}, nil
	}
}

// openNode opens the node's file wherever that is, or else a new one in dir.
func (d *draft) openNode(name, dir string) (*file, error) {
	path, found := d.model.NodeFile(name)
	if !found {
		path = filepath.Join(dir, name+".yml")
	}
	return d.open(d.nodes, path)
}

// setNode brings a node's file in line, and returns what became of it, if anything.
func (d *draft) setNode(f *file, p modelspec.NodePresentParams) (state string, err error) {
	set := func(value any, path ...string) {
		if err == nil {
			_, err = f.set(value, path...)
		}
	}
	if p.Classes != nil || !f.exists {
		set(p.Classes, "classes")
	}
	if !f.exists {
		host, domain, _ := strings.Cut(p.Name, ".")
		set(map[string]any{"_param": p.Parameters, "linux": map[string]any{"system": map[string]any{
			"name": host, "domain": domain, "cluster": defaultCluster, "environment": defaultEnvironment,
		}}}, "parameters")
	}
	for _, key := range slices.Sorted(maps.Keys(p.Parameters)) {
		set(p.Parameters[key], "parameters", "_param", key)
	}
	if p.Cluster != "" {
		set(p.Cluster, "parameters", "linux", "system", "cluster")
	}
	if p.Environment != "" {
		set(p.Environment, "parameters", "linux", "system", "environment")
	}
	if err != nil || !f.changed() {
		return "", err
	}
	if isGenerated(f.path) {
		if f.Note() == noteDeclared {
			d.warn(generateUndoes, p.Name)
		}
		if err := f.SetNote(cmp.Or(f.Note(), noteRegistered)); err != nil {
			return "", err
		}
	}
	return f.record(api.WhatNode, p.Name, f.exists), nil
}

// review warns of a node that will not be what its caller expects. That refuses nothing: its classes may come later.
func (d *draft) review(f *file, name string) {
	if node, err := d.model.Preview(f.path, f.Bytes()); err != nil {
		d.warn("it does not resolve yet: %v", err)
	} else if node.Name != name {
		d.warn("under compose_node_name, reclass calls it %s", node.Name)
	}
}

// NodeAbsent is reclass.node_absent.
func NodeAbsent(p modelspec.NodeAbsentParams) Edit {
	return func(d *draft) (*api.Edit, error) { return d.removeNode(p, false) }
}

// Declassify is NodeAbsent at a minion's own request, which deletes no file that a classification would not write.
func Declassify(name string) Edit {
	return func(d *draft) (*api.Edit, error) {
		return d.removeNode(modelspec.NodeAbsentParams{Name: name}, true)
	}
}

func (d *draft) removeNode(p modelspec.NodeAbsentParams, onlyClassified bool) (*api.Edit, error) {
	if err := checked(p.Name, &p); err != nil {
		return nil, err
	}
	outcome := &api.Edit{Name: p.Name, Comment: fmt.Sprintf("Node %q already absent", p.Name)}
	// The file goes first: until then it may refer to the cluster parameters.
	if path, found := d.model.NodeFile(p.Name); found {
		f, err := d.read(d.nodes, path)
		if err != nil {
			return nil, err
		}
		if onlyClassified && !d.isClassifiable(f, p.Name) {
			outcome.Comment = leftAlone(p.Name, f)
		} else {
			if noteOf(f.before) == noteDeclared {
				d.warn(generateUndoes, p.Name)
			}
			f.doom(p.Name)
			outcome.Comment = fmt.Sprintf("Node %q %s", p.Name, d.tense(deleted))
			outcome.Changes = d.made("Node", fmt.Sprintf("Node %s deleted", p.Name))
		}
	}
	released, err := d.release(p.Name)
	if len(released) > 0 && !d.check {
		if outcome.Changes == nil {
			outcome.Changes = map[string]any{}
		}
		outcome.Changes["cluster_param"] = released
	}
	return outcome, err
}

// noteOf returns the note of a file. One that cannot be parsed has none.
func noteOf(content []byte) string {
	doc, err := modeltext.Parse("", content)
	if err != nil {
		return ""
	}
	return doc.Note()
}

func (f *file) doom(node string) {
	f.doomed, f.events = true, append(f.events, event{api.WhatNode, node, deleted})
}

func leftAlone(node string, f *file) string {
	return fmt.Sprintf("Node %q is left as %s defines it", node, f.name)
}
