package modelplan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

// ErrNoKey means that a node has no such parameter.
var ErrNoKey = errors.New("no such key")

// Model is a reclass model together with the nodes that it declares under reclass:storage:node. A declared node that
// has no file is resolved as if its file had been generated. Where there is a file it wins, as it does for Salt.
//
// A Model remembers what it has read; open it again to see edits. It is safe for concurrent use.
type Model struct {
	dir   string
	files *reclass.Model
	// written and declared resolve a node, by its name.
	written  map[string]resolver
	declared func() (map[string]resolver, error)
}

type resolver func() (*reclass.Node, error)

// Open opens the model in dir.
func Open(dir string) (*Model, error) {
	files, err := reclass.Open(dir)
	if err != nil {
		return nil, err
	}
	m := &Model{dir: dir, files: files, written: map[string]resolver{}}
	for _, name := range files.Nodes() {
		m.written[name] = sync.OnceValues(func() (*reclass.Node, error) { return files.Node(name) })
	}
	m.declared = sync.OnceValues(m.findDeclared)
	return m, nil
}

// Node resolves a node. The error is reclass.ErrNoNode if the model is sound but lacks it.
func (m *Model) Node(name string) (*reclass.Node, error) {
	resolve := m.written[name]
	if resolve == nil {
		declared, err := m.declared()
		if resolve = declared[name]; resolve == nil && err != nil {
			return nil, fmt.Errorf("node %s has no file, and the nodes that might declare it have faults: %w", name, err)
		}
	}
	if resolve == nil {
		return nil, fmt.Errorf("%w: %q has no file and is not declared in reclass:storage:node", reclass.ErrNoNode, name)
	}
	return resolve()
}

// Value returns a node's parameter. The error is as for Node, or ErrNoKey.
func (m *Model) Value(name string, path []string) (any, error) {
	node, err := m.Node(name)
	if err != nil {
		return nil, err
	}
	for i := range path {
		if _, found := node.Parameters.Get(path[:i+1]...); !found {
			return nil, fmt.Errorf("%w: node %s has no %s", ErrNoKey, name, strings.Join(path[:i+1], ":"))
		}
	}
	value, _ := node.Parameters.Get(path...)
	return value, nil
}

// findDeclared returns the declared nodes that have no file. Those that it found are of use even with an error.
func (m *Model) findDeclared() (map[string]resolver, error) {
	var problems faults
	declared := map[string]resolver{}
	for _, name := range m.files.Nodes() {
		node, err := m.written[name]()
		if err != nil {
			problems.add(err)
			continue
		}
		for name, file := range declarations(rootKey(node, &problems).at("reclass", "storage", "node")) {
			if m.written[name] == nil && declared[name] == nil {
				declared[name] = sync.OnceValues(func() (*reclass.Node, error) { return file.resolve(m.files, name) })
			}
		}
	}
	return declared, problems.err()
}

// all resolves every node, in the order of their names, and also names those that have no file.
func (m *Model) all() (nodes []*reclass.Node, unwritten []string, err error) {
	declared, err := m.declared()
	if err != nil {
		return nil, nil, err
	}
	every := maps.Clone(m.written)
	maps.Copy(every, declared)
	var problems faults
	for _, name := range slices.Sorted(maps.Keys(every)) {
		node, err := every[name]()
		if nodes = append(nodes, node); err != nil {
			problems.add(err)
		}
	}
	return nodes, slices.Sorted(maps.Keys(declared)), problems.err()
}
