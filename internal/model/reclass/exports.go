package reclass

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/muster-fleet/muster/internal/model/python"
)

// peer is what queries see of a node. It is worked out once, however many nodes ask.
type peer struct {
	once    sync.Once
	exports any // a *python.Dict, with a *fault in the place of each value that does not resolve
	err     error
}

var errQueryInExport = errors.New("an export cannot hold an inventory query, nor depend on one if a query reads it")

func (m *Model) exportsOf(node *modelFile) (any, error) {
	p := &node.peer
	p.once.Do(func() {
		var w *walker
		if w, p.err = m.walk(node); p.err != nil {
			return
		}
		r := w.resolver(w.parameters)
		r.root.shared = m.bases.of(w)
		if p.exports = r.renderAround(newRoot(w.exports)); r.ranAway != nil {
			p.err = r.ranAway.cause
		}
	})
	return p.exports, p.err
}

// renderAround renders a cell, and leaves its faults in their places: they matter only to a query that reads them.
func (r *resolver) renderAround(c *cell) any {
	rendered, _, err := r.renderCell(c)
	if err == nil {
		return rendered
	}
	b, _ := c.value.(*branch)
	if b == nil || r.ranAway != nil || r.namesAFault(c) {
		return err
	}
	values := make([]any, len(b.cells))
	for i, child := range b.cells {
		values[i] = r.renderAround(child)
	}
	if b.isList() {
		return values
	}
	return b.keys.With(values)
}

// namesAFault tells whether a layer of c refers to a collection with a fault in it, which spoils c as a whole.
func (r *resolver) namesAFault(c *cell) bool {
	return slices.ContainsFunc(c.layers, func(l layer) bool {
		value, err := r.follow(c, l.value)
		if err == nil {
			_, _, err = r.render(value)
		}
		return err != nil
	})
}

// answer returns the result of a query in c, as if a file had spelt it out.
func (r *resolver) answer(c *cell, q *query) (any, error) {
	root := c
	for root.parent != nil {
		root = root.parent
	}
	if r.peers == nil || root != r.root {
		return nil, errQueryInExport
	}
	wanted, err := r.wantedBy(q)
	if err != nil {
		return nil, err
	}
	at, matches := c.lastSet(), &sourceMap{}
	for _, node := range r.peers {
		value, matched, err := r.ask(node, q, wanted)
		if err != nil {
			// The cause stays text: that another node misses a key does not make this value a missing one.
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

// wantedBy returns what each test of a query compares with.
func (r *resolver) wantedBy(q *query) ([]any, error) {
	wanted := make([]any, len(q.tests))
	for i, t := range q.tests {
		if wanted[i] = t.literal; t.literal != nil {
			continue
		}
		value, err := r.valueAt(t.self)
		if err == nil {
			wanted[i], _, err = r.render(value)
		}
		if err != nil {
			return nil, err
		}
		if wanted[i] == nil {
			key := strings.Join(t.self, r.settings.Syntax.Delimiter)
			return nil, fmt.Errorf("the inventory query compares with %s, which is null", key)
		}
	}
	return wanted, nil
}

// ask puts a query to one node. As in reclass, every export that it names must resolve, whatever the tests say.
func (r *resolver) ask(node *modelFile, q *query, wanted []any) (value any, matched bool, err error) {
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
		if holds := found && python.Equal(value, wanted[i]) != t.negated; t.or {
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

// export returns the export at a path.
func (r *resolver) export(q *query, value any, path []string) (_ any, found bool, err error) {
	for _, key := range path {
		if _, broken := value.(*fault); broken {
			break
		}
		dict, _ := value.(*python.Dict)
		if value, found = dict.Get(key); !found {
			return nil, false, nil
		}
	}
	return r.sound(q, value)
}

// sound returns a value without the faults that the query may ignore, or else the first fault in it.
func (r *resolver) sound(q *query, value any) (_ any, found bool, err error) {
	if err := r.spend(valueCost); err != nil {
		return nil, false, err
	}
	switch v := value.(type) {
	case *fault:
		if missing := asMissing(v.cause); q.ignoreErrors && missing != nil && !missing.nested {
			return nil, false, nil
		}
		return nil, false, v
	case []any:
		list := make([]any, 0, len(v))
		for _, element := range v {
			if element, found, err = r.sound(q, element); err != nil {
				return nil, false, err
			} else if found {
				list = append(list, element)
			}
		}
		return list, true, nil
	case *python.Dict:
		dict := python.NewDict()
		for key, element := range v.All() {
			if element, found, err = r.sound(q, element); err != nil {
				return nil, false, err
			} else if found {
				dict.Set(key, element)
			}
		}
		return dict, true, nil
	}
	return value, true, nil
}

// sourceOf turns a rendered value into one that can be merged. Its text is never read for references again.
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
