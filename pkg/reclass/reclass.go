// Package reclass resolves the nodes of a reclass model, with the answers of reclass 1.7.0.
//
// Where that program crashes, this package gives the evident answer or an error. It refuses inventory queries,
// storage other than files, and changed sentinels or delimiters.
package reclass

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
)

// ErrNoNode means that the model has no file for a node.
var ErrNoNode = errors.New("no such node")

// Model is a directory of nodes and classes. It lists its files when it is opened and reads each at most once, so open
// it again to see edits. It is safe for concurrent use.
type Model struct {
	settings *settings
	nodes    map[string]*modelFile
	classes  map[string]*modelFile
}

// Node is a resolved node.
type Node struct {
	Name         string
	Environment  string
	Classes      []string
	Applications []string
	Parameters   *Map
	Exports      *Map
	// Skipped are the missing classes that ignore_class_notfound let pass, unless its warning is switched off.
	Skipped []string
	// Warnings tell of the missing references that later values made harmless.
	Warnings []string
}

// Open opens the model in dir, with the settings of dir/reclass-config.yml if there is one.
// The setting inventory_base_uri applies only if dir itself has no nodes directory.
func Open(dir string) (*Model, error) {
	s, err := readSettings(dir)
	if err != nil {
		return nil, err
	}
	m := &Model{settings: s}
	if m.nodes, err = index(s.nodesDir, "node", s.nodeName); err != nil {
		return nil, err
	}
	if m.classes, err = index(s.classesDir, "class", className); err != nil {
		return nil, err
	}
	return m, nil
}

// Nodes returns the names of the nodes, sorted.
func (m *Model) Nodes() []string { return slices.Sorted(maps.Keys(m.nodes)) }

// Node resolves a node. An error names the node, and the file, line and key of each fault.
func (m *Model) Node(name string) (*Node, error) {
	file, ok := m.nodes[name]
	if !ok {
		return nil, fmt.Errorf("%w: %s has no file for %q", ErrNoNode, m.settings.nodesDir, name)
	}
	return m.resolve(name, file)
}

// Preview resolves the node that a file would define if it held data. The path is relative to the nodes directory.
// Nothing is written.
func (m *Model) Preview(path string, data []byte) (*Node, error) {
	file := &modelFile{path: filepath.Join(m.settings.nodesDir, path), stem: stemOf(path)}
	name := m.settings.nodeName(file.stem)
	file.read = func() (*entity, error) { return parseEntity(name, file.path, data) }
	return m.resolve(name, file)
}

func (m *Model) resolve(name string, file *modelFile) (_ *Node, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("node %s: %w", name, err)
		}
	}()
	own, err := file.read()
	if err != nil {
		return nil, err
	}
	node := &Node{Name: name, Environment: cmp.Or(own.environment, m.settings.DefaultEnvironment)}
	w, err := m.walk(node, file, own)
	if err != nil {
		return nil, err
	}
	r := newResolver(m.settings, w.parameters)
	node.Parameters = r.renderRoot(r.root)
	node.Exports = r.renderRoot(newRoot(w.exports))
	node.Warnings = r.warnings
	if err := r.err(); err != nil {
		return nil, err
	}
	return node, nil
}
