package modeledit

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/modelplan"
	"github.com/muster-fleet/muster/internal/model/modeltext"
	"github.com/muster-fleet/muster/pkg/api"
)

// storage is what a model's nodes say in reclass:storage.
type storage struct {
	files     map[string]*yaml.Node // by node
	declarers []string
	cleanup   bool
}

// Generate is reclass.generate. Its changes say what became of each node, also under check.
func Generate() Edit {
	return func(d *draft) (*api.Edit, error) {
		s, err := d.readStorage()
		if err != nil {
			return nil, err
		}
		for _, name := range slices.Sorted(maps.Keys(s.files)) {
			if err := d.generate(name, s.files[name]); err != nil {
				return nil, err
			}
		}
		if s.cleanup {
			if err := d.cleanUp(s); err != nil {
				return nil, err
			}
		}
		return d.summary(len(s.files)), nil
	}
}

// readStorage passes over nodes that do not resolve, as long as another declares some: it may take a generate to mend them.
func (d *draft) readStorage() (*storage, error) {
	s := &storage{files: map[string]*yaml.Node{}}
	var unresolved []error
	var failing []string
	for _, name := range d.model.Nodes() {
		node, err := d.model.Node(name)
		if err != nil {
			unresolved, failing = append(unresolved, err), append(failing, name)
			continue
		}
		declared, err := modelplan.Declared(node)
		if err != nil {
			return nil, err
		}
		if len(declared.Files) > 0 || declared.Cleanup {
			s.declarers, s.cleanup = append(s.declarers, name), s.cleanup || declared.Cleanup
		}
		maps.Copy(declared.Files, s.files) // the first to declare a node wins, as in a plan
		s.files = declared.Files
	}
	switch {
	case unresolved == nil:
	case s.declarers == nil:
		return nil, fmt.Errorf("the node with reclass:storage:node may be one that fails: %w", unresolved[0])
	case s.cleanup && slices.ContainsFunc(failing, func(name string) bool { return d.mayDeclare(name, s) }):
		s.cleanup = false
		d.warn("nothing is cleaned up, since a node that fails might declare more")
		fallthrough
	default:
		d.warn("nodes that did not resolve beforehand: %d; the first: %v", len(unresolved), unresolved[0])
	}
	return s, nil
}

// mayDeclare tells whether a node that fails could be a config node. The formula keeps those in generatedDir too.
func (d *draft) mayDeclare(node string, s *storage) bool {
	path, _ := d.model.NodeFile(node)
	content, _ := readInside(d.nodes, path) // one that cannot be read has no note
	return !isGenerated(path) || (s.files[node] == nil && noteOf(content) == "")
}

func (d *draft) hasGeneratedFile(node string) bool {
	path, _ := d.model.NodeFile(node)
	return isGenerated(path)
}

// nodesByHandFirst lists the nodes with those in front that are likely to hold the model's own settings.
func (d *draft) nodesByHandFirst() []string {
	var byHand, generated []string
	for _, name := range d.model.Nodes() {
		if d.hasGeneratedFile(name) {
			generated = append(generated, name)
		} else {
			byHand = append(byHand, name)
		}
	}
	return append(byHand, generated...)
}

func (d *draft) generate(name string, content *yaml.Node) error {
	path, found := d.model.NodeFile(name)
	if !found {
		path = filepath.Join(generatedDir, name+".yml")
	}
	if !isGenerated(path) {
		d.warn("%s", leftAlone(name, d.track(d.nodes, path)))
		return nil
	}
	f, err := d.read(d.nodes, path)
	if err != nil {
		return err
	}
	if f.Document, err = modeltext.Parse(f.name, f.before); err != nil { // it is beyond editing, and ours to replace
		f.Document, err = modeltext.Parse(f.name, nil)
	}
	for i := 0; i < len(content.Content) && err == nil; i += 2 {
		_, err = f.Set(content.Content[i+1], content.Content[i].Value)
	}
	if err != nil || !f.changed() {
		return err
	}
	f.record(api.WhatNode, name, f.exists)
	return f.SetNote(noteDeclared)
}

// cleanUp deletes the generated nodes that are no longer declared, but none that was registered or that declares others.
func (d *draft) cleanUp(s *storage) error {
	for _, name := range d.model.Nodes() {
		path, _ := d.model.NodeFile(name)
		if !isGenerated(path) || s.files[name] != nil || slices.Contains(s.declarers, name) {
			continue
		}
		f, err := d.read(d.nodes, path)
		if err != nil {
			return err
		}
		if doc, err := modeltext.Parse(f.name, f.before); err != nil {
			d.warn("not cleaned up: %v", err)
		} else if doc.Note() != noteRegistered {
			f.doom(name)
		}
	}
	return nil
}

func (d *draft) summary(declared int) *api.Edit {
	outcome, count := &api.Edit{Name: generatedDir, Changes: map[string]any{}}, map[string]int{}
	for _, f := range d.files {
		for _, e := range f.events {
			outcome.Changes[e.name] = e.state
			count[e.state]++
		}
	}
	switch tense := "have been"; {
	case len(count) > 0:
		if d.check {
			tense = "would be"
		}
		outcome.Comment = fmt.Sprintf("Nodes %s generated: %d created, %d updated, %d deleted",
			tense, count[created], count[updated], count[deleted])
	case declared == 0:
		outcome.Comment = "No node is declared in reclass:storage:node"
	default:
		outcome.Comment = "The declared nodes already exist and are in correct state"
	}
	return outcome
}
