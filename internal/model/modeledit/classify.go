package modeledit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/classmap"
	"github.com/muster-fleet/muster/internal/model/modeltext"
	"github.com/muster-fleet/muster/pkg/api"
	modelspec "github.com/muster-fleet/muster/services/reclass/spec"
)

// noteOwners starts the comment above a cluster parameter that a classification created. The rest of the comment lists
// the parameter's owners: the nodes whose classification set it. Later edits read the comment back, so this text must
// not change.
const noteOwners = "set by the classification of "

// DynamicNodePresent returns the edit reclass.dynamic_node_present. It classifies a node: it applies the rules of a
// class_mapping to the node's data, and writes the resulting classes, node parameters and cluster parameters.
func DynamicNodePresent(p modelspec.DynamicNodePresentParams) Edit {
	return func(d *draft) (*api.Edit, error) {
		if err := validate(p.Name, &p); err != nil {
			return nil, err
		}
		mapping, err := d.mapping(p.ClassMapping)
		if err != nil {
			return nil, err
		}
		result, err := mapping.Apply(p.NodeData)
		if err != nil {
			return nil, api.Errorf(api.CodeBadRequest, "%v", err)
		}
		d.warnings = result.Warnings
		// Files are saved in the order in which they are opened. Write the cluster parameters before the node's file, because
		// the file may refer to them.
		clusterChanges, err := d.setClusterParams(p.Name, result.Cluster)
		if err != nil {
			return nil, err
		}
		outcome := &api.Edit{Name: p.Name, Comment: fmt.Sprintf("No rule gives node %q a class", p.Name)}
		var written any = ""
		var state string
		if len(result.Classes) > 0 {
			if state, err = d.classify(outcome, result); err != nil {
				return nil, err
			}
		}
		if state != "" {
			written = map[string]any{p.Name: describe(p.Name, result)}
		}
		if !d.changed() {
			return outcome, nil
		}
		outcome.Changes = d.changesUnlessCheck("Node", map[string]any{"node_create": written, "cluster_param": clusterChanges})
		outcome.Comment = fmt.Sprintf("Classification of node %q %s", p.Name, d.tense(updated))
		if state == created && !d.check {
			outcome.Comment = fmt.Sprintf("Node %q has been created", p.Name)
		}
		return outcome, nil
	}
}

// classify writes the classes and node parameters from the matching rules to the node's file. It returns created,
// updated, or "" if the file did not change. It also sets outcome.Comment to a default, which the caller replaces if
// the edit changes anything.
func (d *draft) classify(outcome *api.Edit, result *classmap.Result) (state string, err error) {
	node := modelspec.NodePresentParams{Name: outcome.Name, Classes: result.Classes, Parameters: result.Node}
	if err := validate(node.Name, &node); err != nil {
		return "", err
	}
	f, err := d.openNode(node.Name, generatedDir)
	if err != nil {
		return "", err
	}
	if !d.isClassifiable(f, node.Name) {
		outcome.Comment = leftAloneComment(node.Name, f)
		d.warn("the rules' classes and node parameters were not applied, because %s is generated from "+
			"reclass:storage:node or was written by hand", f.name)
		return "", nil
	}
	outcome.Comment = fmt.Sprintf(nodeIsCorrect, node.Name)
	othersChanged := d.changed()
	state, err = d.setNode(f, node)
	// warnIfUnresolved reads the other files from disk. It would give a false warning if the node needs a cluster
	// parameter that is still only in the draft.
	if state != "" && !othersChanged {
		d.warnIfUnresolved(f, node.Name)
	}
	return state, err
}

// isClassifiable reports whether a minion's request may replace or delete a node's file. The file is protected if an
// operator wrote it by hand, or if it was generated from reclass:storage:node.
func (d *draft) isClassifiable(f *file, name string) bool {
	note := noteOf(f.before)
	if note == "" {
		// A file with no "# muster:" comment may have been written by salt-formula-reclass. The formula can also generate the
		// file of the config node, which declares the other nodes and must be protected. Only that node has a reclass:storage
		// parameter.
		if node, err := d.model.Node(name); err == nil {
			if _, isConfigNode := node.Parameters.Get("reclass", "storage"); isConfigNode {
				return false
			}
		}
	}
	return isGenerated(f.path) && note != noteDeclared
}

// describe returns a classified node in the form that the formula reports in its changes.
func describe(name string, result *classmap.Result) map[string]any {
	host, domain, _ := strings.Cut(name, ".")
	return map[string]any{
		"name": host, "domain": domain, "path": generatedDir, "classes": result.Classes, "parameters": masked("", result.Node),
	}
}

// mapping parses the given rules. If none are given, it uses reclass:storage:class_mapping from the first node that has
// that parameter.
func (d *draft) mapping(given json.RawMessage) (classmap.Mapping, error) {
	if given != nil {
		return classmap.Parse(given)
	}
	var unresolved error
	for _, name := range d.nodesHandWrittenFirst() {
		node, err := d.model.Node(name)
		if err != nil {
			unresolved = cmp.Or(unresolved, err)
			continue
		}
		if rules, _ := node.Parameters.Get("reclass", "storage", "class_mapping"); rules != nil {
			var mapping classmap.Mapping
			if given, err = json.Marshal(rules); err == nil {
				mapping, err = classmap.Parse(given)
			}
			if err != nil {
				err = fmt.Errorf("node %s: reclass:storage:class_mapping: %w", name, err)
			}
			return mapping, unavailable(err)
		}
	}
	if unresolved != nil {
		return nil, unavailable(fmt.Errorf(
			"found no reclass:storage:class_mapping, but it may be in a node that does not resolve: %w", unresolved))
	}
	return nil, errors.New("no node of the model has reclass:storage:class_mapping; add rules there, or give class_mapping")
}

// setClusterParams sets the cluster parameters that a node's classification gives, and returns the parameters that
// changed.
//
// When a classification creates a parameter, a comment above the parameter lists its owners: the nodes whose
// classification set it. The parameter is deleted when its last owner is removed. A parameter that an operator wrote
// has no owners, so removing a node never deletes it.
func (d *draft) setClusterParams(node string, params map[string]any) (changes map[string]any, err error) {
	changes = map[string]any{}
	if len(params) == 0 {
		return changes, nil
	}
	f, err := d.openMeta("", "")
	if err != nil {
		return nil, unavailable(err) // the request is valid, so it can be retried once the file is fixed
	}
	for _, key := range slices.Sorted(maps.Keys(params)) {
		if err := validate(key, &modelspec.ClusterMetaAbsentParams{Name: key}); err != nil {
			return nil, err
		}
		state, err := d.setMeta(f, key, params[key])
		if err != nil {
			return nil, err
		}
		if owners := f.owners(key); (state == created || owners != nil) && !slices.Contains(owners, node) {
			if err := f.setOwners(key, append(owners, node)); err != nil {
				return nil, err
			}
			if state == "" {
				state = f.record(api.WhatClusterMeta, key, true)
			}
		}
		if state != "" {
			changes[key] = map[string]any{key: masked(key, params[key])}
		}
	}
	return changes, nil
}

// releaseClusterParams removes a node from the owners of every cluster parameter, and deletes the parameters that have
// no owner left. It returns what happened to each of the node's parameters.
func (d *draft) releaseClusterParams(node string) (map[string]any, error) {
	f, err := d.read(d.classes, filepath.Join("cluster", overridesFile))
	if errors.Is(err, &api.Error{Code: api.CodeUnavailable}) {
		return nil, err
	}
	// Skip the file if it is outside the model or never mentions the node. The node cannot own a parameter in such a file.
	if err != nil || !bytes.Contains(f.before, []byte(" "+node)) {
		return nil, nil
	}
	if f.Document, err = modeltext.Parse(f.name, f.before); err != nil {
		return nil, unavailable(err)
	}
	all, _ := f.Get("parameters", "_param")
	params, _ := all.(map[string]any)
	changes := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(params)) {
		owners := f.owners(key)
		switch i := slices.Index(owners, node); {
		case i < 0:
		case len(owners) == 1:
			changes[key], err = deleted, f.removeMeta(key)
		default:
			f.record(api.WhatClusterMeta, key, true)
			changes[key], err = "kept for other nodes", f.setOwners(key, slices.Delete(owners, i, i+1))
		}
		if err != nil {
			return nil, err
		}
	}
	return changes, nil
}

func (f *file) owners(key string) []string {
	if nodes, ok := strings.CutPrefix(f.Note(metaPath(key)...), noteOwners); ok {
		return strings.Fields(nodes)
	}
	return nil
}

func (f *file) setOwners(key string, nodes []string) error {
	return f.SetNote(noteOwners+strings.Join(nodes, " "), metaPath(key)...)
}
