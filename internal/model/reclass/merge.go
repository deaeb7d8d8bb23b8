package reclass

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
)

// Merging is lazy, and handles one level of the tree at a time. The values for a key can be merged only after their
// references are resolved, but references are looked up in the final, merged tree. So each key is merged when its value
// is first needed.

// cell is one map entry or list element in the tree of the node being resolved.
type cell struct {
	parent *cell
	key    any     // the map key, which is a scalar, or the list index
	layers []layer // every value that a file gives this cell, in merge order
	shared *cell   // the cached merge of the first layers, if there is one; see baseCache
	state  state
	value  any // a scalar or a *branch in state done; the *reportedError in state failed
}

// layer is the value that one file gives a map entry or list element (a cell). The value has one of the types that
// source documents. It can also be a *cell, if it is an element of a map or list that came from a reference.
type layer struct {
	source
	overrides bool // written as ~key
	constant  bool // written as =key
	// verbatim means that this map's keys keep their types and their ~ or = prefixes. It has no effect if another map is
	// merged with this one.
	verbatim bool
}

// branch is a map or list whose top level has been merged. The cells in it may still be unmerged.
type branch struct {
	keys  *python.Keys // nil for a list
	cells []*cell

	state    state // the progress of resolving everything in the branch
	rendered any   // a []any or a *python.Dict in state done; the error in state failed
	size     int   // the rendered size, which maxSize limits
}

func (b *branch) isList() bool { return b.keys == nil }

// state is the progress of merging a cell or of rendering a branch. If the resolver reaches a cell or branch that is
// already inProgress, the references form a cycle.
type state uint8

const (
	notStarted state = iota
	inProgress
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

// lastSet returns the file and line that last gave the cell a value.
func (c *cell) lastSet() position { return c.layers[len(c.layers)-1].at }

// merge computes a cell's value by merging, in order, the values that the files give it.
func (r *resolver) merge(c *cell) (any, error) {
	var (
		kept     = make([]layer, 0, 4) // the layers that make up the value so far, with references resolved
		have     = kindNull            // the kind of the value so far
		constant *position             // where the key was made constant, if it was
		// unresolved holds the layers that refer to a missing key. Each has its error in place of its value. If a later
		// scalar replaces these layers, their errors become warnings.
		unresolved []layer
	)
	for i, l := range c.layers {
		l.verbatim = l.verbatim || isComputed(l.value)
		var err error
		if l.value, err = r.follow(c, l.value); err != nil {
			if missing := asMissing(err); missing == nil || missing.nested || !r.settings.IgnoreOverwritten ||
				have.isCollection() || i == len(c.layers)-1 {
				return nil, r.report(c, l.at, err)
			}
			unresolved, l.value = append(unresolved, layer{source: source{err, l.at}}), nil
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
			r.trace(c, replaceEffect(len(kept) > 0, l.overrides))
			kept = kept[:0]
		case !allowed:
			return nil, r.report(c, l.at, fmt.Errorf("cannot merge %s over %s, set at %s", next, have, kept[len(kept)-1].at))
		default:
			r.trace(c, extendEffect(next))
		}
		kept, have = append(kept, l), next
		if l.constant {
			constant = &c.layers[i].at
		}
	}
	if !have.isCollection() {
		for _, l := range unresolved {
			r.warnings = append(r.warnings, r.describe(c, l.at, l.value.(error)).Error()+"; a later value replaces it")
		}
		return kept[0].value, nil
	}
	var err error
	for _, l := range unresolved {
		err = r.report(c, l.at, l.value.(error))
	}
	if err != nil {
		return nil, err
	}
	return r.join(c, kept, have == kindList)
}

// isComputed reports whether a layer's value has references or is an inventory query.
func isComputed(value any) bool {
	switch value.(type) {
	case *template, *query:
		return true
	}
	return false
}

// combine reports whether a later value extends an earlier value instead of replacing it, and whether the settings
// allow that combination of kinds.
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
