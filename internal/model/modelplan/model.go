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

// ErrNoKey means that a node does not have the requested parameter.
var ErrNoKey = errors.New("no such key")

// Model is a reclass model, plus the nodes that the model declares under reclass:storage:node. A declared node that has
// no file is resolved as if its file had been generated. A declared node that has a file is resolved from that file, as
// Salt would resolve it.
//
// A Model caches what it reads, so open it again to see later edits. It is safe for concurrent use.
type Model struct {
	dir   string
	files *reclass.Model
	// written has a resolver for each node that has a file, by node name.
	written map[string]resolver
	// declared returns a resolver for each declared node that has no file, by node name.
	declared func() (map[string]resolver, error)
}

// resolver resolves one node, and caches the result.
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

// Node resolves a node. The error wraps reclass.ErrNoNode only if the node certainly does not exist. A node that has no
// file could still be declared by another node that fails to resolve. In that case Node returns the other node's error.
func (m *Model) Node(name string) (*reclass.Node, error) {
	resolve := m.written[name]
	if resolve == nil {
		declared, err := m.declared()
		resolve = declared[name]
		if resolve == nil && err != nil {
			return nil, fmt.Errorf("node %s has no file, and the nodes that might declare it have errors: %w", name, err)
		}
	}
	if resolve == nil {
		return nil, fmt.Errorf("%w: %q has no file and is not declared in reclass:storage:node", reclass.ErrNoNode, name)
	}
	return resolve()
}

// Value returns the parameter at path in a node. It returns the errors of Node, or ErrNoKey if the parameter is
// missing.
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

// findDeclared returns the declared nodes that have no file. On an error, it still returns the nodes that it could
// find.
func (m *Model) findDeclared() (map[string]resolver, error) {
	var errs errorList
	declared := map[string]resolver{}
	for _, name := range m.files.Nodes() {
		node, err := m.written[name]()
		if err != nil {
			errs.add(err)
			continue
		}
		for name, file := range declarations(rootKey(node, &errs).at("reclass", "storage", "node")) {
			if m.written[name] == nil && declared[name] == nil {
				declared[name] = sync.OnceValues(func() (*reclass.Node, error) { return file.resolve(m.files, name) })
			}
		}
	}
	return declared, errs.err()
}

// all resolves every node, sorted by name. unwritten lists the nodes that are declared but have no file.
func (m *Model) all() (nodes []*reclass.Node, unwritten []string, err error) {
	declared, err := m.declared()
	if err != nil {
		return nil, nil, err
	}
	every := maps.Clone(m.written)
	maps.Copy(every, declared)
	var errs errorList
	for _, name := range slices.Sorted(maps.Keys(every)) {
		node, err := every[name]()
		if err != nil {
			errs.add(err)
		}
		nodes = append(nodes, node)
	}
	return nodes, slices.Sorted(maps.Keys(declared)), errs.err()
}
