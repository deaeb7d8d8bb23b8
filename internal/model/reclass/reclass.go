// Package reclass resolves the nodes of a reclass model, with the answers of reclass 1.7.0.
//
// pkg/reclass is the part of it that other programs may use, and promises Node and Map as they are here. The rest
// serves reclass's command line and the edits of a model.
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
	// ErrMalformed marks the errors of a file that is not YAML, or whose sections are of the wrong type.
	ErrMalformed = errors.New("malformed file")
)

// Model is a directory of nodes and classes. It lists its files when it is opened and reads each at most once, so open
// it again to see edits. It is safe for concurrent use.
type Model struct {
	settings *settings
	nodes    catalog
	classes  catalog
	bases    bases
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
// The setting inventory_base_uri applies only if dir itself has no nodes directory. There need be no classes.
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

// Node resolves a node. An error names the node, and the file, line and key of each fault.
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

// Inventory resolves every node, on all processors. The nodes are in the order in which their directories list them,
// and the error is that of the first that fails.
func (m *Model) Inventory() ([]*Node, error) {
	files := m.nodes.files
	nodes, faults := make([]*Node, len(files)), make([]error, len(files))
	var workers sync.WaitGroup
	count := runtime.GOMAXPROCS(0)
	for first := range count {
		workers.Go(func() {
			for i := first; i < len(files); i += count {
				resolve := func() (*Node, error) { return m.resolve(files[i], files) }
				if nodes[i], faults[i] = panics.CatchValue(context.Background(), resolve); faults[i] != nil {
					return
				}
			}
		})
	}
	workers.Wait()
	if err := cmp.Or(faults...); err != nil {
		return nil, err
	}
	return nodes, nil
}

// Preview resolves the node that a file would define if it held data. The path is relative to the nodes directory.
// Nothing is written.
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

// resolve works out a node whose queries look at peers.
func (m *Model) resolve(file *modelFile, peers []*modelFile) (*Node, error) {
	w, err := m.walk(file)
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", file.name, err)
	}
	r := w.resolver(w.parameters)
	r.root.shared, r.peers = m.bases.of(w), peers
	node := w.node
	node.Parameters, node.Exports = r.renderRoot(r.root), r.renderRoot(newRoot(w.exports))
	if err := r.err(); err != nil {
		return nil, fmt.Errorf("node %s: %w", file.name, err)
	}
	node.Warnings = r.warnings
	return node, nil
}
