package reclass

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
)

// join merges the maps or lists that several files give one key. Lists are concatenated. For maps, join only groups the
// entries by key; each key's values are merged later, when they are needed.
func (r *resolver) join(c *cell, layers []layer, isList bool) (*branch, error) {
	verbatim := len(layers) == 1 && layers[0].verbatim
	if named, ok := layers[0].value.(*branch); ok && verbatim {
		return named, nil
	}
	j := joiner{branch: &branch{}, syntax: &r.settings.Syntax, parent: c, verbatim: verbatim || isList}
	if !isList {
		j.keys = &python.Keys{}
	}
	for _, l := range layers {
		if err := r.spend(j.addAll(l.source) * valueCost); err != nil {
			return nil, r.report(c, l.at, err)
		}
	}
	return j.branch, nil
}

// joiner builds one merged map or list from the maps or lists that several files give the same key.
type joiner struct {
	*branch
	syntax     *syntax
	parent     *cell
	verbatim   bool
	keysShared bool // keys belongs to a shared branch, and must be cloned before a key is added
}

// addAll adds the entries of a map or list, and returns how many there were.
func (j *joiner) addAll(collection source) int {
	switch v := collection.value.(type) {
	case *sourceMap:
		for _, entry := range v.entries {
			j.add(entry.key, entry.source)
		}
		return len(v.entries)
	case []source:
		for _, element := range v {
			j.add(nil, element)
		}
		return len(v)
	case *branch:
		for _, child := range v.cells {
			j.add(child.key, source{child, child.lastSet()})
		}
		return len(v.cells)
	}
	j.add(nil, collection) // a scalar that a later list extends; see allow_list_over_scalar
	return 1
}

// add appends an element to a list. For a map, it records value as one more value to merge for key.
func (j *joiner) add(key any, value source) {
	l := layer{source: value, verbatim: j.verbatim}
	if j.isList() {
		j.cells = append(j.cells, newCell(j.parent, len(j.cells), l))
		return
	}
	if !j.verbatim {
		written, isText := key.(string)
		name := j.syntax.cutPrefixes(python.Str(key), &l)
		if i, found := j.keys.Find(name); found {
			if j.cells[i].parent != j.parent {
				j.cells[i] = &cell{parent: j.parent, key: name, layers: slices.Clip(j.cells[i].layers), shared: j.cells[i]}
			}
			j.cells[i].layers = append(j.cells[i].layers, l)
			return
		}
		if !isText || name != written {
			key = name
		}
	}
	if j.keysShared {
		j.keys, j.keysShared = j.keys.Clone(), false
	}
	j.keys.Add(key)
	j.cells = append(j.cells, newCell(j.parent, key, l))
}

// newCell allocates a cell together with its first layer. Most cells never get a second layer, so this saves an
// allocation.
func newCell(parent *cell, key any, first layer) *cell {
	both := &struct {
		cell
		first [1]layer
	}{cell{parent: parent, key: key}, [1]layer{first}}
	both.layers = both.first[:]
	return &both.cell
}

// cutPrefixes removes the override (~) and constant (=) prefixes from a key, and records them in l.
func (s *syntax) cutPrefixes(key string, l *layer) string {
	for len(key) > 1 {
		if rest, ok := strings.CutPrefix(key, s.OverridePrefix); ok {
			key, l.overrides, l.verbatim = rest, true, true
		} else if rest, ok := strings.CutPrefix(key, s.ConstantPrefix); ok {
			key, l.constant, l.verbatim = rest, true, true
		} else {
			break
		}
	}
	return key
}
