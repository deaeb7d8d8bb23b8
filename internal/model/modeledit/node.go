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

// generatedDir is the subdirectory of the nodes directory that holds two kinds of node: those that Generate writes from
// reclass:storage:node, and those that classification creates.
const generatedDir = "_generated"

// A note is a "# muster:" comment in a file of the model. These notes go on the first line of a file in generatedDir,
// and record how the file was made. Later edits read them back, so their text must not change.
const (
	noteDeclared   = "generated from reclass:storage:node; edit it there"
	noteRegistered = "registered; reclass_nodes_cleanup leaves it alone"
)

// The defaults for linux:system:cluster and linux:system:environment in a new node's file.
const (
	defaultCluster     = "default"
	defaultEnvironment = "prd"
)

const (
	nodeIsCorrect    = "Node %q already exists and it is in correct state"
	undoneByGenerate = "%s is declared in reclass:storage:node, so the next reclass.generate will undo this edit"
)

func isGenerated(path string) bool { return filepath.Dir(path) == generatedDir }

// NodePresent returns the edit reclass.node_present, which creates or updates a node's file.
func NodePresent(p modelspec.NodePresentParams) Edit {
	return func(d *draft) (*api.Edit, error) {
		if err := validate(p.Name, &p); err != nil {
			return nil, err
		}
		f, err := d.openNode(p.Name, p.Path)
		if err != nil {
			return nil, err
		}
		if p.Path != "" && filepath.Dir(f.path) != filepath.Clean(p.Path) {
			d.warn("the node stays in %s; path only applies to a new node", f.name)
		}
		state, err := d.setNode(f, p)
		if state == "" {
			return &api.Edit{Name: p.Name, Comment: fmt.Sprintf(nodeIsCorrect, p.Name)}, err
		}
		d.warnIfUnresolved(f, p.Name)
		return &api.Edit{
			Name: p.Name, Comment: fmt.Sprintf("Node %q %s", p.Name, d.tense(state)),
			Changes: d.changesUnlessCheck("Node", strings.ToUpper(state[:1])+state[1:]),
		}, nil
	}
}

// openNode opens a node's file, wherever it is in the nodes directory. If the node has no file, openNode starts a new
// file in dir.
func (d *draft) openNode(name, dir string) (*file, error) {
	path, found := d.model.NodeFile(name)
	if !found {
		path = filepath.Join(dir, name+".yml")
	}
	return d.open(d.nodes, path)
}

// setNode writes p's classes and parameters to a node's file. It returns created, updated, or "" if nothing changed.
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
			d.warn(undoneByGenerate, p.Name)
		}
		if err := f.SetNote(cmp.Or(f.Note(), noteRegistered)); err != nil {
			return "", err
		}
	}
	return f.record(api.WhatNode, p.Name, f.exists), nil
}

// warnIfUnresolved warns if the node in f does not resolve, or resolves under a different name. Neither is an error:
// the node's classes may be added later.
func (d *draft) warnIfUnresolved(f *file, name string) {
	if node, err := d.model.Preview(f.path, f.Bytes()); err != nil {
		d.warn("the node does not resolve yet: %v", err)
	} else if node.Name != name {
		d.warn("because compose_node_name is set, reclass names this node %s", node.Name)
	}
}

// NodeAbsent returns the edit reclass.node_absent, which deletes a node's file. It also deletes each cluster parameter
// that was set by this node's classification and by no other node's.
func NodeAbsent(p modelspec.NodeAbsentParams) Edit {
	return func(d *draft) (*api.Edit, error) { return d.removeNode(p, false) }
}

// Declassify is like NodeAbsent, but for a minion that asks for its own removal. It keeps the node's file if an
// operator wrote the file by hand, or declared the node in reclass:storage:node.
func Declassify(name string) Edit {
	return func(d *draft) (*api.Edit, error) {
		return d.removeNode(modelspec.NodeAbsentParams{Name: name}, true)
	}
}

func (d *draft) removeNode(p modelspec.NodeAbsentParams, onlyClassified bool) (*api.Edit, error) {
	if err := validate(p.Name, &p); err != nil {
		return nil, err
	}
	outcome := &api.Edit{Name: p.Name, Comment: fmt.Sprintf("Node %q already absent", p.Name)}
	// Files are saved in the order in which they are read. Delete the node's file before the cluster parameters, because
	// the file may refer to them.
	if path, found := d.model.NodeFile(p.Name); found {
		f, err := d.read(d.nodes, path)
		if err != nil {
			return nil, err
		}
		if onlyClassified && !d.isClassifiable(f, p.Name) {
			outcome.Comment = leftAloneComment(p.Name, f)
		} else {
			if noteOf(f.before) == noteDeclared {
				d.warn(undoneByGenerate, p.Name)
			}
			f.deleteNode(p.Name)
			outcome.Comment = fmt.Sprintf("Node %q %s", p.Name, d.tense(deleted))
			outcome.Changes = d.changesUnlessCheck("Node", fmt.Sprintf("Node %s deleted", p.Name))
		}
	}
	released, err := d.releaseClusterParams(p.Name)
	if len(released) > 0 && !d.check {
		if outcome.Changes == nil {
			outcome.Changes = map[string]any{}
		}
		outcome.Changes["cluster_param"] = released
	}
	return outcome, err
}

// noteOf returns the text of the "# muster:" comment at the top of a file's content. It returns "" if there is no such
// comment, or if the content cannot be parsed.
func noteOf(content []byte) string {
	doc, err := modeltext.Parse("", content)
	if err != nil {
		return ""
	}
	return doc.Note()
}

// deleteNode marks a node's file to be deleted when the draft is saved.
func (f *file) deleteNode(node string) {
	f.toDelete = true
	f.events = append(f.events, event{api.WhatNode, node, deleted})
}

func leftAloneComment(node string, f *file) string {
	return fmt.Sprintf("Node %q is left as %s defines it", node, f.name)
}
