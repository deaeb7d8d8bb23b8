// Package reclass resolves the nodes of a reclass model, with the same results as reclass 1.7.0.
//
// A node is resolved in four steps:
//
//  1. Each file is parsed once into an entity (entity.go, yaml.go).
//  2. A walker lists the node's classes in merge order (classes.go).
//  3. A resolver merges their parameters key by key, and follows references (merge.go, resolve.go).
//  4. The merged tree is rendered as values of package python.
//
// Other programs use this package through pkg/reclass. That package re-exports Node and Map, so those two types are
// public API. The other exported names are for `muster reclass` and for editing models.
package reclass

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/muster-fleet/muster/internal/process/panics"
)

var (
	// ErrNoNode means that the model has no file for a node.
	ErrNoNode = errors.New("no such node")
	// ErrMalformed matches the errors for a file that is not valid YAML, or that has a section of the wrong type.
	ErrMalformed = errors.New("malformed file")
)

// Model is a directory of nodes and classes. Open lists the files, and each file is read at most once, so open the
// model again to see later edits. A Model is safe for concurrent use.
type Model struct {
	settings *settings
	nodes    catalog
	classes  catalog
	bases    baseCache
}

// Node is a resolved node.
type Node struct {
	Name         string
	Environment  string
	Classes      []string
	Applications []string
	Parameters   *Map
	Exports      *Map
	// Skipped lists the missing classes that were skipped because of ignore_class_notfound. It is empty if
	// ignore_class_notfound_warning is off.
	Skipped []string
	// Warnings lists the references that could not be resolved, but did no harm because a later value replaced them.
	Warnings []string
}

// Open opens the model in dir. It uses the settings in dir/reclass-config.yml if that file exists. The setting
// inventory_base_uri applies only if dir itself has no nodes directory. The classes directory may be missing.
func Open(dir string) (*Model, error) {
	if !isDir(dir) {
		return nil, fmt.Errorf("%s is not a directory; a model is the directory that holds nodes/ and classes/", dir)
	}
	s, err := settingsIn(dir)
	if err != nil {
		return nil, err
	}
	if !isDir(s.nodesDir) {
		return nil, fmt.Errorf("%s is not a reclass model: there is no directory %s", dir, s.nodesDir)
	}
	return open(s)
}

func open(s *settings) (m *Model, err error) {
	m = &Model{settings: s}
	if m.nodes, err = s.index(s.nodesDir, "node", s.nodeName); err != nil {
		return nil, err
	}
	if isDir(s.classesDir) {
		if m.classes, err = s.index(s.classesDir, "class", className); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// Nodes returns the names of the nodes, sorted.
func (m *Model) Nodes() []string { return slices.Sorted(maps.Keys(m.nodes.byName)) }

// Dirs returns the directories of the nodes and of the classes.
func (m *Model) Dirs() (nodes, classes string) { return m.settings.nodesDir, m.settings.classesDir }

// NodeFile returns the path of a node's file, relative to the nodes directory.
func (m *Model) NodeFile(name string) (path string, ok bool) {
	file, ok := m.nodes.byName[name]
	if !ok {
		return "", false
	}
	return filepath.FromSlash(file.stem) + filepath.Ext(file.path), true
}

// Node resolves one node. An error names the node, and gives the file, line and key of each problem.
func (m *Model) Node(name string) (*Node, error) {
	file, err := m.nodeFile(name)
	if err != nil {
		return nil, err
	}
	return m.resolve(file, m.nodes.files)
}

func (m *Model) nodeFile(name string) (*modelFile, error) {
	if file, ok := m.nodes.byName[name]; ok {
		return file, nil
	}
	return nil, fmt.Errorf("%w: %s has no file for %q", ErrNoNode, m.settings.nodesDir, name)
}

// Inventory resolves every node, in parallel. The nodes are in the order in which the file system lists their files. If
// several nodes fail, Inventory returns the error of the first in that order.
func (m *Model) Inventory() ([]*Node, error) {
	files := m.nodes.files
	nodes, errs := make([]*Node, len(files)), make([]error, len(files))
	var workers sync.WaitGroup
	count := runtime.GOMAXPROCS(0)
	for first := range count {
		workers.Go(func() {
			for i := first; i < len(files); i += count {
				resolve := func() (*Node, error) { return m.resolve(files[i], files) }
				nodes[i], errs[i] = panics.CatchValue(context.Background(), resolve)
				if errs[i] != nil {
					return
				}
			}
		})
	}
	workers.Wait()
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	return nodes, nil
}

// Preview resolves a node as if its file, at path, had the content data. It writes nothing. The path is relative to the
// nodes directory.
func (m *Model) Preview(path string, data []byte) (*Node, error) {
	stem := stemOf(path)
	file := &modelFile{name: m.settings.nodeName(stem), path: filepath.Join(m.settings.nodesDir, path), stem: stem}
	file.read = func() (*entity, error) { return m.settings.parseEntity(file, data) }
	peers := slices.Clone(m.nodes.files)
	if i := slices.Index(peers, m.nodes.byName[file.name]); i >= 0 {
		peers[i] = file
	} else {
		peers = append(peers, file)
	}
	return m.resolve(file, peers)
}

// resolve resolves the node that a file defines. peers are the nodes that its inventory queries can see.
func (m *Model) resolve(file *modelFile, peers []*modelFile) (*Node, error) {
	w, err := m.walk(file)
	if err != nil {
		return nil, &UnresolvedError{Node: file.name, Cause: err, model: m, file: file}
	}
	r := w.resolver(w.parameters)
	r.root.shared, r.peers = m.bases.lookUp(w), peers
	node := w.node
	node.Parameters, node.Exports = r.renderRoot(r.root), r.renderRoot(newRoot(w.exports))
	if err := r.err(); err != nil {
		return nil, &UnresolvedError{Node: file.name, Cause: err, model: m, file: file}
	}
	node.Warnings = r.warnings
	return node, nil
}
