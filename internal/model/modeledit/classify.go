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

// noteClaims starts the note on a cluster parameter that classification created. The nodes that set it follow.
const noteClaims = "set by the classification of "

// DynamicNodePresent is reclass.dynamic_node_present.
func DynamicNodePresent(p modelspec.DynamicNodePresentParams) Edit {
	return func(d *draft) (*api.Edit, error) {
		if err := checked(p.Name, &p); err != nil {
			return nil, err
		}
		mapping, err := d.mapping(p.ClassMapping)
		if err != nil {
			return nil, err
		}
		given, err := mapping.Apply(p.NodeData)
		if err != nil {
			return nil, api.Errorf(api.CodeBadRequest, "%v", err)
		}
		d.warnings = given.Warnings
		// The cluster parameters go first: the node may refer to them.
		claimed, err := d.claim(p.Name, given.Cluster)
		if err != nil {
			return nil, err
		}
		outcome := &api.Edit{Name: p.Name, Comment: fmt.Sprintf("No rule gives node %q a class", p.Name)}
		var written any = ""
		var state string
		if len(given.Classes) > 0 {
			if state, err = d.classify(outcome, given); err != nil {
				return nil, err
			}
		}
		if state != "" {
			written = map[string]any{p.Name: describe(p.Name, given)}
		}
		if !d.changed() {
			return outcome, nil
		}
		outcome.Changes = d.made("Node", map[string]any{"node_create": written, "cluster_param": claimed})
		outcome.Comment = fmt.Sprintf("Classification of node %q %s", p.Name, d.tense(updated))
		if state == created && !d.check {
			outcome.Comment = fmt.Sprintf("Node %q has been created", p.Name)
		}
		return outcome, nil
	}
}

// classify writes a node's file, and gives the outcome its comment for the case that nothing changes.
func (d *draft) classify(outcome *api.Edit, given *classmap.Result) (state string, err error) {
	node := modelspec.NodePresentParams{Name: outcome.Name, Classes: given.Classes, Parameters: given.Node}
	if err := checked(node.Name, &node); err != nil {
		return "", err
	}
	f, err := d.openNode(node.Name, generatedDir)
	if err != nil {
		return "", err
	}
	if !d.isClassifiable(f, node.Name) {
		outcome.Comment = leftAlone(node.Name, f)
		d.warn("the rules' classes and node parameters are not applied, since %s was declared or written by hand", f.name)
		return "", nil
	}
	outcome.Comment = fmt.Sprintf(nodeIsCorrect, node.Name)
	othersChanged := d.changed()
	// A preview would not see the cluster parameters that are still in the draft.
	if state, err = d.setNode(f, node); state != "" && !othersChanged {
		d.review(f, node.Name)
	}
	return state, err
}

// isClassifiable tells a node's file from one that an operator wrote or declared, which no minion may replace.
func (d *draft) isClassifiable(f *file, name string) bool {
	note := noteOf(f.before)
	if note == "" { // the formula left no notes, and its config node may declare itself
		if node, err := d.model.Node(name); err == nil {
			if _, keepsModel := node.Parameters.Get("reclass", "storage"); keepsModel {
				return false
			}
		}
	}
	return isGenerated(f.path) && note != noteDeclared
}

// describe is the formula's account of a node.
func describe(name string, given *classmap.Result) map[string]any {
	host, domain, _ := strings.Cut(name, ".")
	return map[string]any{
		"name": host, "domain": domain, "path": generatedDir, "classes": given.Classes, "parameters": masked("", given.Node),
	}
}

// mapping returns the rules that were given, or else those of the first node that has any.
func (d *draft) mapping(given json.RawMessage) (classmap.Mapping, error) {
	if given != nil {
		return classmap.Parse(given)
	}
	var unresolved error
	for _, name := range d.nodesByHandFirst() {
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
		return nil, unavailable(fmt.Errorf("the node with reclass:storage:class_mapping may be one that fails: %w", unresolved))
	}
	return nil, errors.New("no node of the model has reclass:storage:class_mapping")
}

// claim sets a node's cluster parameters, and returns those that changed. Each that classification created has a
// note of the nodes that set it, so that it can go with the last of them. One that an operator wrote has none, and stays.
func (d *draft) claim(node string, params map[string]any) (changes map[string]any, err error) {
	changes = map[string]any{}
	if len(params) == 0 {
		return changes, nil
	}
	f, err := d.openMeta("", "")
	if err != nil {
		return nil, unavailable(err) // every node's classification needs it mended
	}
	for _, key := range slices.Sorted(maps.Keys(params)) {
		if err := checked(key, &modelspec.ClusterMetaAbsentParams{Name: key}); err != nil {
			return nil, err
		}
		state, err := d.setMeta(f, key, params[key])
		if claims := f.claims(key); err == nil && (state == created || claims != nil) && !slices.Contains(claims, node) {
			if err = f.setClaims(key, append(claims, node)); state == "" {
				state = f.record(api.WhatClusterMeta, key, true)
			}
		}
		if err != nil {
			return nil, err
		}
		if state != "" {
			changes[key] = map[string]any{key: masked(key, params[key])}
		}
	}
	return changes, nil
}

// release undoes claim, and returns what became of each parameter.
func (d *draft) release(node string) (map[string]any, error) {
	f, err := d.read(d.classes, filepath.Join("cluster", overrides))
	if errors.Is(err, &api.Error{Code: api.CodeUnavailable}) {
		return nil, err
	}
	// A file that is outside the model, or never mentions the node, holds no claim of that node.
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
		claims := f.claims(key)
		switch i := slices.Index(claims, node); {
		case i < 0:
		case len(claims) == 1:
			changes[key], err = deleted, f.removeMeta(key)
		default:
			f.record(api.WhatClusterMeta, key, true)
			changes[key], err = "kept for other nodes", f.setClaims(key, slices.Delete(claims, i, i+1))
		}
		if err != nil {
			return nil, err
		}
	}
	return changes, nil
}

func (f *file) claims(key string) []string {
	if nodes, ok := strings.CutPrefix(f.Note(metaPath(key)...), noteClaims); ok {
		return strings.Fields(nodes)
	}
	return nil
}

func (f *file) setClaims(key string, nodes []string) error {
	return f.SetNote(noteClaims+strings.Join(nodes, " "), metaPath(key)...)
}
