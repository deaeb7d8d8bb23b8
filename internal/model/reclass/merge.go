package reclass

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
)

// Merging is lazy and goes one level at a time. A key's layers can be merged only once their references are known,
// and those are looked up in the final tree, so each key is merged when something first asks for it.

// cell is a key or a list element of the node being resolved.
type cell struct {
	parent *cell
	key    any     // a scalar; in a list, the index
	layers []layer // all that the files say about it, in merge order
	shared *cell   // if the first layers have been merged for other nodes already; see bases
	state  state
	value  any // once done, a scalar or a *branch; once failed, the *fault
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
	keys  *python.Keys // nil in a list
	cells []*cell

	state    state // of rendering
	rendered any   // once done, a []any or a *python.Dict; once failed, the *fault
	size     int
}

func (b *branch) isList() bool { return b.keys == nil }

type state uint8

const (
	fresh state = iota
	busy
	done
	failed
)

type kind uint8

const (
	kindNull kind = iota
	kindScalar
	kindList
	kindMap
)

func (k kind) String() string { return [...]string{"null", "a single value", "a list", "a map"}[k] }

func kindOf(value any) kind {
	switch v := value.(type) {
	case nil:
		return kindNull
	case []source:
		return kindList
	case *sourceMap:
		return kindMap
	case *branch:
		if v.isList() {
			return kindList
		}
		return kindMap
	}
	return kindScalar
}

func (k kind) isCollection() bool { return k == kindList || k == kindMap }

func newRoot(files []source) *cell {
	root := &cell{layers: make([]layer, 1+len(files))}
	root.layers[0].source = source{&sourceMap{}, automaticParameters.at}
	for i, file := range files {
		root.layers[1+i].source = file
	}
	return root
}

// keys returns the path from the root to a cell.
func (c *cell) keys() (keys []string) {
	for ; c.parent != nil; c = c.parent {
		keys = append(keys, python.Str(c.key))
	}
	slices.Reverse(keys)
	return keys
}

func (c *cell) path(delimiter string) string { return strings.Join(c.keys(), delimiter) }

// lastSet is the position of a cell's last layer.
func (c *cell) lastSet() position { return c.layers[len(c.layers)-1].at }

// merge works out a cell's value from its layers.
func (r *resolver) merge(c *cell) (any, error) {
	var (
		kept     = make([]layer, 0, 4) // the layers that make up the value so far, references followed
		have     = kindNull
		constant *position
		forgiven []layer // each with its error for a value
	)
	for i, l := range c.layers {
		l.verbatim = l.verbatim || isComputed(l.value)
		var err error
		if l.value, err = r.follow(c, l.value); err != nil {
			if missing := asMissing(err); missing == nil || missing.nested || !r.settings.ForgiveOverwritten ||
				have.isCollection() || i == len(c.layers)-1 {
				return nil, r.report(c, l.at, err)
			}
			forgiven, l.value = append(forgiven, layer{source: source{err, l.at}}), nil
		}
		if constant != nil {
			if r.settings.StrictConstants {
				return nil, r.report(c, l.at, fmt.Errorf("cannot change the constant set at %s", constant))
			}
			r.trace(c, effectIgnored)
			continue
		}
		next := kindOf(l.value)
		extends, allowed := r.settings.combine(have, next)
		switch {
		case l.overrides || (allowed && !extends):
			r.trace(c, replacing(len(kept) > 0, l.overrides))
			kept = kept[:0]
		case !allowed:
			return nil, r.report(c, l.at, fmt.Errorf("cannot merge %s over %s, set at %s", next, have, kept[len(kept)-1].at))
		default:
			r.trace(c, extending(next))
		}
		if kept, have = append(kept, l), next; l.constant {
			constant = &c.layers[i].at
		}
	}
	if !have.isCollection() {
		for _, l := range forgiven {
			r.warnings = append(r.warnings, r.describe(c, l.at, l.value.(error)).Error()+"; a later value replaces it")
		}
		return kept[0].value, nil
	}
	var err error
	for _, l := range forgiven {
		err = r.report(c, l.at, l.value.(error))
	}
	if err != nil {
		return nil, err
	}
	return r.join(c, kept, have == kindList)
}

// isComputed tells whether a layer's value comes from elsewhere.
func isComputed(value any) bool {
	switch value.(type) {
	case *template, *query:
		return true
	}
	return false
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
