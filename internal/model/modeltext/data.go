package modeltext

import (
	"fmt"
	"maps"
	"math"
	"reflect"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/python"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// reader turns nodes into the data that they stand for, before any reference is resolved. It reads an anchored node
// once, so aliases cannot multiply the work.
type reader struct {
	values  map[*yaml.Node]any     // of each node that has been read
	entries map[*yaml.Node][]entry // of each map that has been read
}

type entry = yamldoc.Entry[string]

// dataOf returns the data that a node stands for.
func dataOf(n *yaml.Node) (any, error) {
	return reader{map[*yaml.Node]any{}, map[*yaml.Node][]entry{}}.read(n)
}

// unfinished stands for a node that is still being read.
type unfinished struct{}

// notANumber is a NaN that equals itself.
type notANumber struct{}

// lineError is a fault at a line of the file.
type lineError struct {
	line    int
	message string
}

func (e *lineError) Error() string { return e.message }

func faultAt(n *yaml.Node, format string, args ...any) error {
	return &lineError{n.Line, fmt.Sprintf(format, args...)}
}

func (r reader) read(n *yaml.Node) (value any, err error) {
	n = yamldoc.Unalias(n)
	if known, seen := r.values[n]; seen {
		if _, circular := known.(unfinished); circular {
			return nil, faultAt(n, "an alias stands for something that contains it")
		}
		return known, nil
	}
	r.values[n] = unfinished{}
	defer func() { r.values[n] = value }()
	switch n.Kind {
	case yaml.MappingNode:
		return r.readMap(n)
	case yaml.SequenceNode:
		items := make([]any, len(n.Content))
		for i := 0; i < len(items) && err == nil; i++ {
			items[i], err = r.read(n.Content[i])
		}
		return items, err
	default:
	}
	if value, err = python.Scalar(n); err != nil {
		return nil, faultAt(n, "%v", err)
	}
	if f, ok := value.(float64); ok && math.IsNaN(f) {
		return notANumber{}, nil
	}
	return value, nil
}

func (r reader) readMap(n *yaml.Node) (map[string]any, error) {
	entries, err := yamldoc.MapReader[string]{
		Order: yamldoc.MergedFirst,
		Name: func(key, value *yaml.Node) (string, bool, error) {
			_, err := r.read(value)
			return nameOf(key), true, err
		},
		Merged: func(m yamldoc.Merge) ([]entry, error) {
			if _, err := r.read(m.Value); err != nil {
				return nil, err
			}
			entries, isMap := r.entries[yamldoc.Unalias(m.Source)]
			if !isMap {
				return nil, faultAt(m.Key, "<< needs another map, or a list of them")
			}
			return entries, nil
		},
	}.Entries(n)
	if err != nil {
		return nil, err
	}
	r.entries[n] = entries
	data := make(map[string]any, len(entries))
	for _, e := range entries {
		data[e.Name] = r.values[yamldoc.Unalias(e.Value)]
	}
	return data, nil
}

// nameOf returns a key as reclass knows it, for which a bare yes is True.
func nameOf(key *yaml.Node) string {
	if typed, err := python.Scalar(key); err == nil {
		return bare(python.Str(typed))
	}
	return key.Value
}

// same tells whether two nodes stand for the same data.
func same(a, b *yaml.Node) bool {
	first, err := dataOf(a)
	second, other := dataOf(b)
	return err == nil && other == nil && reflect.DeepEqual(first, second)
}

// with returns a copy of data in which a path has a value or, unless it is to be present, is gone.
func with(data any, path []string, value any, present bool) map[string]any {
	m, _ := data.(map[string]any)
	changed := map[string]any{}
	switch maps.Copy(changed, m); {
	case len(path) > 1:
		changed[path[0]] = with(m[path[0]], path[1:], value, present)
	case present:
		changed[path[0]] = value
	default:
		delete(changed, path[0])
	}
	return changed
}
