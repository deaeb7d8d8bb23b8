package reclass

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/muster-fleet/muster/internal/model/python"
)

// exportCache holds a node's resolved exports, which inventory queries read. They are resolved once, however many nodes
// query them.
type exportCache struct {
	once    sync.Once
	exports any // a *python.Dict in which each value that failed to resolve is a *reportedError
	err     error
}

var errQueryInExport = errors.New("an export cannot hold an inventory query, " +
	"and an export that a query reads cannot depend on another query")

func (m *Model) exportsOf(node *modelFile) (any, error) {
	cache := &node.exports
	cache.once.Do(func() {
		w, err := m.walk(node)
		if err != nil {
			cache.err = err
			return
		}
		r := w.resolver(w.parameters)
		r.root.shared = m.bases.lookUp(w)
		cache.exports = r.renderKeepingErrors(newRoot(w.exports))
		if r.limitErr != nil {
			cache.err = r.limitErr.cause
		}
	})
	return cache.exports, cache.err
}

// renderKeepingErrors renders a cell, and puts an error in place of each value that fails to resolve. Such an error
// matters only if a query reads that value.
func (r *resolver) renderKeepingErrors(c *cell) any {
	rendered, _, err := r.renderCell(c)
	if err == nil {
		return rendered
	}
	b, _ := c.value.(*branch)
	if b == nil || r.limitErr != nil || r.refersToError(c) {
		return err
	}
	values := make([]any, len(b.cells))
	for i, child := range b.cells {
		values[i] = r.renderKeepingErrors(child)
	}
	if b.isList() {
		return values
	}
	return b.keys.With(values)
}

// refersToError reports whether one of the values that files give c is a reference to a map or list that contains an
// error. In that case all of c fails, not just one of its elements.
func (r *resolver) refersToError(c *cell) bool {
	return slices.ContainsFunc(c.layers, func(l layer) bool {
		value, err := r.follow(c, l.value)
		if err == nil {
			_, _, err = r.render(value)
		}
		return err != nil
	})
}

// runQuery runs the inventory query in cell c. The result has the same form as a value read from a file, so it can be
// merged.
func (r *resolver) runQuery(c *cell, q *query) (any, error) {
	root := c
	for root.parent != nil {
		root = root.parent
	}
	if r.peers == nil || root != r.root {
		return nil, errQueryInExport
	}
	operands, err := r.operands(q)
	if err != nil {
		return nil, err
	}
	at, matches := c.lastSet(), &sourceMap{}
	for _, node := range r.peers {
		value, matched, err := r.queryNode(node, q, operands)
		if err != nil {
			// Do not wrap err. A missingError from another node must not be treated as a missing reference in this node.
			return nil, fmt.Errorf("the inventory query fails on node %s: %s", node.name, err.Error())
		}
		if matched {
			matches.entries = append(matches.entries, sourceEntry{node.name, sourceOf(value, at)})
		}
	}
	if q.export != nil {
		return matches, nil
	}
	names := make([]source, len(matches.entries))
	for i, match := range matches.entries {
		names[i] = source{match.key, at}
	}
	slices.SortFunc(names, func(a, b source) int { return strings.Compare(a.value.(string), b.value.(string)) })
	return names, nil
}

// operands returns, for each test of a query, the value to compare the export with: a literal, or one of this node's
// parameters.
func (r *resolver) operands(q *query) ([]any, error) {
	operands := make([]any, len(q.tests))
	for i, t := range q.tests {
		if t.literal != nil {
			operands[i] = t.literal
			continue
		}
		value, err := r.valueAt(t.self)
		if err == nil {
			operands[i], _, err = r.render(value)
		}
		if err != nil {
			return nil, err
		}
		if operands[i] == nil {
			key := strings.Join(t.self, r.settings.Syntax.Delimiter)
			return nil, fmt.Errorf("the inventory query compares with %s, which is null", key)
		}
	}
	return operands, nil
}

// queryNode evaluates a query against one node. As in reclass, every export that the query names must resolve, even if
// the node does not match.
func (r *resolver) queryNode(node *modelFile, q *query, operands []any) (value any, matched bool, err error) {
	own, err := node.read()
	if err != nil {
		if r.settings.IgnoreFailedNodes && errors.Is(err, ErrMalformed) {
			err = nil
		}
		return nil, false, err
	}
	if !q.allEnvs && r.settings.environmentOf(own) != r.node.Environment {
		return nil, false, nil
	}
	exports, err := r.model.exportsOf(node)
	if err != nil {
		return nil, false, err
	}
	matched = true
	for i, t := range q.tests {
		value, found, err := r.export(q, exports, t.export)
		if err != nil {
			return nil, false, err
		}
		if holds := found && python.Equal(value, operands[i]) != t.negated; t.or {
			matched = matched || holds
		} else {
			matched = matched && holds
		}
	}
	if q.export == nil {
		return nil, matched, nil
	}
	value, found, err := r.export(q, exports, q.export)
	return value, matched && found, err
}

// export returns the value at a path in a node's exports.
func (r *resolver) export(q *query, value any, path []string) (_ any, found bool, err error) {
	for _, key := range path {
		if _, broken := value.(*reportedError); broken {
			break
		}
		dict, _ := value.(*python.Dict)
		value, found = dict.Get(key)
		if !found {
			return nil, false, nil
		}
	}
	return r.withoutErrors(q, value)
}

// withoutErrors returns a copy of an exported value without the errors that +IgnoreErrors lets the query skip. If the
// value contains any other error, withoutErrors returns the first such error.
func (r *resolver) withoutErrors(q *query, value any) (_ any, found bool, err error) {
	if err := r.spend(valueCost); err != nil {
		return nil, false, err
	}
	switch v := value.(type) {
	case *reportedError:
		if missing := asMissing(v.cause); q.ignoreErrors && missing != nil && !missing.nested {
			return nil, false, nil
		}
		return nil, false, v
	case []any:
		list := make([]any, 0, len(v))
		for _, element := range v {
			element, found, err := r.withoutErrors(q, element)
			if err != nil {
				return nil, false, err
			}
			if found {
				list = append(list, element)
			}
		}
		return list, true, nil
	case *python.Dict:
		dict := python.NewDict()
		for key, element := range v.All() {
			element, found, err := r.withoutErrors(q, element)
			if err != nil {
				return nil, false, err
			}
			if found {
				dict.Set(key, element)
			}
		}
		return dict, true, nil
	}
	return value, true, nil
}

// sourceOf converts a fully resolved value back to the form of a value read from a file, so that it can be merged.
// Strings in the value are not parsed for references a second time.
func sourceOf(value any, at position) source {
	switch v := value.(type) {
	case []any:
		list := make([]source, len(v))
		for i, element := range v {
			list[i] = sourceOf(element, at)
		}
		return source{list, at}
	case *python.Dict:
		m := &sourceMap{}
		for key, element := range v.All() {
			m.entries = append(m.entries, sourceEntry{key, sourceOf(element, at)})
		}
		return source{m, at}
	}
	return source{value, at}
}
