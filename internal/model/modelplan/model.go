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

var (
	// ErrNoKey means that a node does not have the requested parameter.
	ErrNoKey = errors.New("no such key")
	// ErrNoSite means that Options.Site names a site that the model does not have.
	ErrNoSite = errors.New("no such site")
)

// Model is a reclass model, plus the nodes that the model declares under reclass:storage:node. A declared node that has
// no file is resolved as if its file had been generated. A declared node that has a file is resolved from that file, as
// Salt would resolve it.
//
// A Model caches what it reads, so open it again to see later edits. It is safe for concurrent use.
type Model struct {
	dir   string
	files *reclass.Model
	// written has a resolver for each node that has a file, by node name.
	written  map[string]resolver
	declared func() *declaredNodes
}

// declaredNodes holds what the nodes with a file declare.
type declaredNodes struct {
	unwritten map[string]resolver // the declared nodes that have no file, by name
	by        map[string]string   // the node that declares each node
	// errs holds an error for each node that does not resolve or whose declarations are wrong, by that node's name.
	errs map[string]error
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
	m.declared = sync.OnceValue(m.findDeclared)
	return m, nil
}

// Node resolves a node. The error wraps reclass.ErrNoNode only if the node certainly does not exist. A node that has no
// file could still be declared by another node that fails to resolve. In that case Node returns the other node's error.
func (m *Model) Node(name string) (*reclass.Node, error) {
	resolve := m.written[name]
	if resolve == nil {
		declared := m.declared()
		resolve = declared.unwritten[name]
		if resolve == nil && len(declared.errs) > 0 {
			var errs errorList
			for _, other := range slices.Sorted(maps.Keys(declared.errs)) {
				errs.all = append(errs.all, declared.errs[other])
			}
			return nil, fmt.Errorf("node %s has no file, and the nodes that might declare it have errors: %w", name, errs.err())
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

func (m *Model) findDeclared() *declaredNodes {
	d := &declaredNodes{unwritten: map[string]resolver{}, by: map[string]string{}, errs: map[string]error{}}
	for _, declarer := range m.files.Nodes() {
		node, err := m.written[declarer]()
		if err != nil {
			d.errs[declarer] = err
			continue
		}
		var errs errorList
		for name, file := range declarations(rootKey(node, &errs).at("reclass", "storage", "node")) {
			if d.by[name] != "" {
				continue
			}
			d.by[name] = declarer
			if m.written[name] == nil {
				d.unwritten[name] = sync.OnceValues(func() (*reclass.Node, error) { return file.resolve(m.files, name) })
			}
		}
		if err := errs.err(); err != nil {
			d.errs[declarer] = err
		}
	}
	return d
}
