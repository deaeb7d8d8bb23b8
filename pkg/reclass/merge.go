package reclass

import (
	"errors"
	"fmt"
	"strings"
)

// Merging is lazy and goes one level at a time. A key's layers can be merged only once their references are known,
// and those are looked up in the final tree, so each key is merged when something first asks for it.

// cell is a key or a list element of the node being resolved.
type cell struct {
	parent *cell
	key    any     // a scalar; in a list, the index
	layers []layer // all that the files say about it, in merge order
	state  state
	value  any // once done: a scalar or a *branch
}

// layer is one file's say about a cell. Its value may also be a *cell, which a reference brought in.
type layer struct {
	source
	overrides bool // written as ~key
	constant  bool // written as =key
	// verbatim keeps the types and prefixes of the keys below, unless another map merges with this one.
	verbatim bool
}

// branch is a map or a list whose own level is merged.
type branch struct {
	isList bool
	cells  []*cell
	byName map[string]*cell

	state    state // of rendering
	rendered any
	size     int
}

type state uint8

const (
	fresh state = iota
	busy
	done
	failed
)

type kind string

const (
	kindNull   kind = "null"
	kindScalar kind = "a single value"
	kindList   kind = "a list"
	kindMap    kind = "a map"
)

func kindOf(value any) kind {
	switch v := value.(type) {
	case nil:
		return kindNull
	case []source:
		return kindList
	case *sourceMap:
		return kindMap
	case *branch:
		if v.isList {
			return kindList
		}
		return kindMap
	}
	return kindScalar
}

func (k kind) isCollection() bool { return k == kindList || k == kindMap }

func newRoot(files []source) *cell {
	root := &cell{layers: []layer{{source: source{value: &sourceMap{}}}}}
	for _, file := range files {
		if file.value != nil {
			root.layers = append(root.layers, layer{source: file})
		}
	}
	return root
}

func (c *cell) path() string {
	if c.parent == nil {
		return ""
	}
	return strings.TrimPrefix(c.parent.path()+":"+pythonStr(c.key), ":")
}

// merge works out a cell's value from its layers.
func (r *resolver) merge(c *cell) (any, error) {
	var (
		kept     = make([]layer, 0, len(c.layers)) // the layers that make up the value so far, references followed
		have     = kindNull
		constant *position
		forgiven []error
	)
	for i, l := range c.layers {
		if _, isReference := l.value.(*template); isReference {
			l.verbatim = true
		}
		var err error
		if l.value, err = r.follow(l.value); err != nil {
			var missing *missingError
			if !errors.As(err, &missing) || missing.nested || !r.settings.ForgiveOverwritten ||
				have.isCollection() || i == len(c.layers)-1 {
				return nil, r.report(c, l.at, err)
			}
			forgiven = append(forgiven, l.at.errorf("%s: %w", c.path(), err))
		}
		if constant != nil {
			if r.settings.StrictConstants {
				return nil, r.report(c, l.at, fmt.Errorf("cannot change the constant set at %s", constant))
			}
			continue
		}
		next := kindOf(l.value)
		extends, allowed := r.settings.combine(have, next)
		switch {
		case l.overrides || (allowed && !extends):
			kept = kept[:0]
		case !allowed:
			return nil, r.report(c, l.at, fmt.Errorf("cannot merge %s over %s, set at %s", next, have, kept[len(kept)-1].at))
		}
		if kept, have = append(kept, l), next; l.constant {
			constant = &c.layers[i].at
		}
	}
	if have.isCollection() && forgiven != nil {
		r.faults = append(r.faults, forgiven...)
		return nil, errReported
	}
	for _, err := range forgiven {
		r.warnings = append(r.warnings, err.Error()+"; a later value replaces it")
	}
	if !have.isCollection() {
		return kept[0].value, nil
	}
	return r.join(c, kept, have == kindList)
}

// combine tells whether a later value extends an earlier one or replaces it, and whether that is allowed.
func (s *settings) combine(earlier, later kind) (extends, allowed bool) {
	switch {
	case earlier == kindNull:
		return false, true
	case earlier == later:
		return earlier.isCollection(), true
	case earlier == kindScalar && later == kindList:
		return true, s.ListOverScalar
	case earlier == kindScalar:
		return false, later == kindNull || s.MapOverScalar
	case later.isCollection():
		return false, false
	case later == kindNull && s.NullOverride:
		return false, true
	case earlier == kindList:
		return false, s.ScalarOverList
	}
	return false, s.ScalarOverMap
}

// join makes one branch of several lists or several maps.
func (r *resolver) join(c *cell, layers []layer, isList bool) (*branch, error) {
	verbatim := len(layers) == 1 && layers[0].verbatim
	if shared, ok := layers[0].value.(*branch); ok && verbatim {
		return shared, nil
	}
	b := &branch{isList: isList}
	if !isList {
		b.byName = map[string]*cell{}
	}
	for _, l := range layers {
		before := len(b.cells)
		switch v := l.value.(type) {
		case *sourceMap:
			for _, entry := range v.entries {
				b.add(c, entry.key, entry.source, verbatim)
			}
		case []source:
			for _, element := range v {
				b.add(c, nil, element, true)
			}
		case *branch:
			for _, child := range v.cells {
				b.add(c, child.key, source{child, child.layers[len(child.layers)-1].at}, isList)
			}
		default: // a scalar that a list extends
			b.add(c, nil, l.source, true)
		}
		if err := r.spend((len(b.cells) - before) * valueCost); err != nil {
			return nil, r.report(c, l.at, err)
		}
	}
	return b, nil
}

// add appends an element to a list, or gives a key of a map another layer.
func (b *branch) add(parent *cell, key any, value source, verbatim bool) {
	l := layer{source: value, verbatim: verbatim}
	if b.isList {
		b.cells = append(b.cells, &cell{parent: parent, key: len(b.cells), layers: []layer{l}})
		return
	}
	name := pythonStr(key)
	if !verbatim {
		l.overrides, l.constant = strings.HasPrefix(name, "~"), strings.HasPrefix(name, "=")
		if l.overrides || l.constant {
			name, l.verbatim = name[1:], true
		}
		key = name
	}
	c := b.byName[name]
	if c == nil || verbatim {
		c = &cell{parent: parent, key: key}
		b.byName[name], b.cells = c, append(b.cells, c)
	}
	c.layers = append(c.layers, l)
}
