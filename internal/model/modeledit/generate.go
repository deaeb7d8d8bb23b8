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

// storage combines the reclass:storage parameters of all the model's nodes.
type storage struct {
	files       map[string]*yaml.Node // the content of each declared node's file, by node name
	configNodes []string              // the nodes that declare other nodes, or that set reclass_nodes_cleanup
	cleanup     bool                  // whether to delete generated nodes that are no longer declared
}

// Generate returns the edit reclass.generate, which writes a file for each node that is declared in
// reclass:storage:node. Its changes list each node that is created, updated or deleted, even in check mode.
//
// If declaredBy names any nodes, only their declarations count, and nothing is deleted.
func Generate(declaredBy ...string) Edit {
	return func(d *draft) (*api.Edit, error) {
		read := d.readStorage
		if len(declaredBy) > 0 {
			read = func() (*storage, error) { return d.readStorageOf(declaredBy) }
		}
		s, err := read()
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

// readStorage reads reclass:storage from every node. It skips nodes that do not resolve, because regenerating their
// files may be what fixes them. If it skipped a node and found reclass:storage in no other node, it returns an error:
// the skipped node may hold the declarations.
func (d *draft) readStorage() (*storage, error) {
	s := &storage{files: map[string]*yaml.Node{}}
	var unresolved []error
	var failing []string
	for _, name := range d.model.Nodes() {
		node, err := d.model.Node(name)
		if err != nil {
			unresolved = append(unresolved, err)
			failing = append(failing, name)
			continue
		}
		declared, err := modelplan.Declared(node)
		if err != nil {
			return nil, err
		}
		if len(declared.Files) > 0 || declared.Cleanup {
			s.configNodes = append(s.configNodes, name)
			s.cleanup = s.cleanup || declared.Cleanup
		}
		maps.Copy(declared.Files, s.files) // if a node is declared twice, the first declaration wins, as in modelplan
		s.files = declared.Files
	}
	switch {
	case unresolved == nil:
	case s.configNodes == nil:
		return nil, fmt.Errorf("found no reclass:storage:node, but it may be in a node that does not resolve: %w", unresolved[0])
	case s.cleanup && slices.ContainsFunc(failing, func(name string) bool { return d.mayDeclare(name, s) }):
		s.cleanup = false
		d.warn("nothing is cleaned up, because a node that does not resolve might declare more nodes")
		fallthrough
	default:
		d.warn("nodes that did not resolve before this edit: %d; the first error: %v", len(unresolved), unresolved[0])
	}
	return s, nil
}

// readStorageOf reads the declarations of the named nodes, which must all resolve.
func (d *draft) readStorageOf(names []string) (*storage, error) {
	s := &storage{files: map[string]*yaml.Node{}}
	for _, name := range slices.Sorted(slices.Values(names)) {
		node, err := d.model.Node(name)
		if err != nil {
			return nil, fmt.Errorf("declared_by: %w", err)
		}
		declared, err := modelplan.Declared(node)
		if err != nil {
			return nil, err
		}
		maps.Copy(declared.Files, s.files) // the first declaration wins
		s.files = declared.Files
	}
	return s, nil
}

// mayDeclare reports whether a node that does not resolve might declare other nodes in reclass:storage:node. Any node
// outside generatedDir might. So might a node inside generatedDir, because salt-formula-reclass can put the declaring
// node there. Such a node is ruled out only if another node declares it, or if its file starts with a "# muster:"
// comment.
func (d *draft) mayDeclare(node string, s *storage) bool {
	path, _ := d.model.NodeFile(node)
	content, _ := readInside(d.nodes, path) // treat an unreadable file as having no such comment
	return !isGenerated(path) || (s.files[node] == nil && noteOf(content) == "")
}

func (d *draft) hasGeneratedFile(node string) bool {
	path, _ := d.model.NodeFile(node)
	return isGenerated(path)
}

// nodesHandWrittenFirst lists all nodes, starting with those outside generatedDir. A hand-written node is more likely
// to hold settings for the whole model.
func (d *draft) nodesHandWrittenFirst() []string {
	var handWritten, generated []string
	for _, name := range d.model.Nodes() {
		if d.hasGeneratedFile(name) {
			generated = append(generated, name)
		} else {
			handWritten = append(handWritten, name)
		}
	}
	return append(handWritten, generated...)
}

// generate writes the file of one declared node, unless that node has a file outside generatedDir.
func (d *draft) generate(name string, content *yaml.Node) error {
	path, found := d.model.NodeFile(name)
	if !found {
		path = filepath.Join(generatedDir, name+".yml")
	}
	if !isGenerated(path) {
		d.warn("%s", leftAloneComment(name, d.track(d.nodes, path)))
		return nil
	}
	f, err := d.read(d.nodes, path)
	if err != nil {
		return err
	}
	f.Document, err = modeltext.Parse(f.name, f.before)
	if err != nil {
		// The file cannot be edited. It is a generated file, so it is safe to start again from an empty document.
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

// cleanUp deletes the nodes in generatedDir that reclass:storage:node no longer declares. It keeps the nodes in
// s.configNodes, and the nodes that were created by NodePresent or by a classification.
func (d *draft) cleanUp(s *storage) error {
	for _, name := range d.model.Nodes() {
		path, _ := d.model.NodeFile(name)
		if !isGenerated(path) || s.files[name] != nil || slices.Contains(s.configNodes, name) {
			continue
		}
		f, err := d.read(d.nodes, path)
		if err != nil {
			return err
		}
		if doc, err := modeltext.Parse(f.name, f.before); err != nil {
			d.warn("a file that cannot be parsed was not cleaned up: %v", err)
		} else if doc.Note() != noteRegistered {
			f.deleteNode(name)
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
	switch {
	case len(count) > 0:
		tense := "have been"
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
