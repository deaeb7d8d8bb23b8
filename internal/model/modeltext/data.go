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

// reader converts YAML nodes to Go values, leaving reclass references such as ${x} unresolved. It reads each node only
// once, so aliases cannot multiply the work.
type reader struct {
	values  map[*yaml.Node]any     // the result for each node read so far
	entries map[*yaml.Node][]entry // the entries of each map read so far, for merge keys
}

type entry = yamldoc.Entry[string]

// dataOf converts a node to a Go value.
func dataOf(n *yaml.Node) (any, error) {
	return reader{map[*yaml.Node]any{}, map[*yaml.Node][]entry{}}.read(n)
}

// unfinished marks a node that is still being read, so that an alias inside the node can be detected as a cycle.
type unfinished struct{}

// notANumber replaces NaN in the data, because NaN never compares equal to itself.
type notANumber struct{}

// lineError is an error at a line of the file.
type lineError struct {
	line    int
	message string
}

func (e *lineError) Error() string { return e.message }

func errorAt(n *yaml.Node, format string, args ...any) error {
	return &lineError{n.Line, fmt.Sprintf(format, args...)}
}

func (r reader) read(n *yaml.Node) (value any, err error) {
	n = yamldoc.Unalias(n)
	if known, seen := r.values[n]; seen {
		if _, circular := known.(unfinished); circular {
			return nil, errorAt(n, "an alias refers to a value that contains it; remove the cycle")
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
		return nil, errorAt(n, "%v", err)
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
				return nil, errorAt(m.Key, "<< needs another map, or a list of them")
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

// nameOf returns the name that reclass gives a key. For example, an unquoted yes is "True", and ~key is "key".
func nameOf(key *yaml.Node) string {
	if typed, err := python.Scalar(key); err == nil {
		return withoutPrefix(python.Str(typed))
	}
	return key.Value
}

// sameData reports whether two nodes hold the same data.
func sameData(a, b *yaml.Node) bool {
	first, err := dataOf(a)
	second, other := dataOf(b)
	return err == nil && other == nil && reflect.DeepEqual(first, second)
}

// withPath returns a copy of data with the value at path set or, if present is false, removed.
func withPath(data any, path []string, value any, present bool) map[string]any {
	m, _ := data.(map[string]any)
	changed := map[string]any{}
	maps.Copy(changed, m)
	switch {
	case len(path) > 1:
		changed[path[0]] = withPath(m[path[0]], path[1:], value, present)
	case present:
		changed[path[0]] = value
	default:
		delete(changed, path[0])
	}
	return changed
}
