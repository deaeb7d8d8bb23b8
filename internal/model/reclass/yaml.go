package reclass

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/python"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// source is an unresolved value from a file, with its position. The value is a scalar, a *template, a *query, a
// []source or a *sourceMap.
type source struct {
	value any
	at    position
}

type sourceMap struct{ entries []sourceEntry }

type sourceEntry struct {
	key any // a Python scalar, not always a string
	source
}

// maxAliased limits the number of values that the aliases in one file may expand to.
const maxAliased = 1_000_000

// decoder reads a file's YAML as PyYAML does.
type decoder struct {
	syntax  *syntax
	file    *modelFile
	path    []any                  // the keys from the root to the current value, for errors
	anchors map[*yaml.Node]*anchor // every map and list seen so far
	values  int                    // values decoded so far, counting each alias as a full copy
	aliased int                    // values reached through aliases and merge keys; see maxAliased
	merging []*yaml.Node           // the maps that are being merged in now, to detect a cycle
}

// anchor is a decoded map or list that an alias may refer to.
type anchor struct {
	source
	values int // how many values it contains; 0 while it is still being decoded
}

// pair is an entry of a YAML map. Its Name is the key as a Python value.
type pair = yamldoc.Entry[any]

// parseDocument returns a file's only document, or nil if it is empty.
func parseDocument(file *modelFile, data []byte) (*yaml.Node, error) {
	var document, second yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(data))
	err := stream.Decode(&document)
	if err == nil {
		err = stream.Decode(&second)
		if err == nil {
			at := position{file, second.Line}
			return nil, malformedError{at.errorf("a second YAML document starts here; reclass reads only one")}
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, syntaxError(file.path, data, err)
	}
	if len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null" {
		return nil, nil
	}
	return document.Content[0], nil
}

// syntaxError rewords an error of the YAML library with yamldoc.Explain. That adds a line number, and avoids quoting an
// unknown alias, which may really be a password that starts with *.
func syntaxError(path string, data []byte, err error) error {
	problem := yamldoc.Explain(err, data)
	return malformedError{fmt.Errorf("%s:%d: %s", path, problem.Line, problem.Message)}
}

func (d *decoder) at(n *yaml.Node) position { return position{d.file, n.Line} }

// malformedError matches ErrMalformed, but has its own message.
type malformedError struct{ error }

func (malformedError) Is(target error) bool { return target == ErrMalformed }

func (d *decoder) malformed(n *yaml.Node, format string, args ...any) error {
	return malformedError{d.withLocation(n, fmt.Errorf(format, args...))}
}

// withLocation prefixes an error with the file, the line and the path of keys.
func (d *decoder) withLocation(n *yaml.Node, err error) error {
	if len(d.path) == 0 {
		return d.at(n).errorf("%w", err)
	}
	keys := make([]string, len(d.path))
	for i, key := range d.path {
		keys[i] = python.Str(key)
	}
	return d.at(n).errorf("%.200s: %w", strings.Join(keys, d.syntax.Delimiter), err)
}

// scalar converts a YAML scalar to a Python value.
func (d *decoder) scalar(n *yaml.Node) (any, error) {
	value, err := python.Scalar(n)
	if err != nil {
		return nil, d.malformed(n, "%w", err)
	}
	return value, nil
}

func (d *decoder) decodeAt(key any, n *yaml.Node) (source, error) {
	d.path = append(d.path, key)
	value, err := d.decode(n)
	d.path = d.path[:len(d.path)-1]
	return value, err
}

// decode converts a node to a source. It decodes each map or list only once, however many aliases or merge keys refer
// to it.
func (d *decoder) decode(use *yaml.Node) (source, error) {
	n := yamldoc.Unalias(use)
	if n.Kind == yaml.ScalarNode {
		return d.build(n)
	}
	if a := d.anchors[n]; a != nil {
		if a.values == 0 {
			return source{}, d.malformed(use, "an alias refers to a value that contains it; remove the cycle")
		}
		d.values += a.values
		return a.source, d.countAliased(use, a.values)
	}
	a, before := &anchor{}, d.values
	d.anchors[n] = a
	built, err := d.build(n)
	a.source, a.values = built, d.values-before
	return built, err
}

func (d *decoder) countAliased(n *yaml.Node, values int) error {
	d.aliased += values
	if d.aliased > maxAliased {
		return d.malformed(n, "the aliases expand to more than %d values", maxAliased)
	}
	return nil
}

func (d *decoder) build(n *yaml.Node) (source, error) {
	d.values++
	s := source{at: d.at(n)}
	switch {
	case n.Kind == yaml.ScalarNode:
		value, err := d.scalar(n)
		if text, ok := value.(string); ok && d.syntax.hasSentinel(text) {
			if value, err = d.syntax.parse(text); err != nil {
				err = d.withLocation(n, err)
			}
		}
		s.value = value
		return s, err
	case n.ShortTag() == "!!seq":
		list := make([]source, len(n.Content))
		for i, element := range n.Content {
			var err error
			if list[i], err = d.decodeAt(i, element); err != nil {
				return s, err
			}
		}
		s.value = list
	case n.ShortTag() == "!!map":
		pairs, err := d.pairs(n)
		if err != nil {
			return s, err
		}
		m := &sourceMap{entries: make([]sourceEntry, len(pairs))}
		for i, p := range pairs {
			value, err := d.decodeAt(p.Name, p.Value)
			if err != nil {
				return s, err
			}
			value.at.line = p.Key.Line
			m.entries[i] = sourceEntry{p.Name, value}
		}
		s.value = m
	default:
		return s, d.malformed(n, "the tag %s is not supported", n.Tag)
	}
	return s, nil
}

// pairs lists a map's entries as PyYAML does: merged entries come first, and a repeated key takes its last value.
func (d *decoder) pairs(n *yaml.Node) ([]pair, error) {
	return yamldoc.MapReader[any]{
		Order: yamldoc.MergedFirst,
		Name: func(key, _ *yaml.Node) (any, bool, error) {
			name, err := d.scalar(yamldoc.Unalias(key))
			return name, true, err
		},
		Merged:   d.mergedPairs,
		Identity: python.Identity,
	}.Entries(n)
}

// mergedPairs lists the entries of a map that a << key merges in. It refuses a map that merges itself.
func (d *decoder) mergedPairs(m yamldoc.Merge) ([]pair, error) {
	n := yamldoc.Unalias(m.Source)
	if n.Kind != yaml.MappingNode || slices.Contains(d.merging, n) {
		return nil, d.malformed(m.Source, "<< needs another map, or a list of them")
	}
	if err := d.countAliased(m.Source, 1+len(n.Content)/2); err != nil {
		return nil, err
	}
	d.merging = append(d.merging, n)
	pairs, err := d.pairs(n)
	d.merging = d.merging[:len(d.merging)-1]
	return pairs, err
}
