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

// source is a value as a file gives it: a scalar, a *template, a *query, a []source or a *sourceMap.
type source struct {
	value any
	at    position
}

type sourceMap struct{ entries []sourceEntry }

type sourceEntry struct {
	key any // a scalar
	source
}

// maxAliased bounds the values that a file's aliases may stand for.
const maxAliased = 1_000_000

// decoder reads a file's YAML as PyYAML does.
type decoder struct {
	syntax  *syntax
	file    *modelFile
	path    []any // the keys that lead to what is being read
	anchors map[*yaml.Node]*anchor
	values  int // so far, with aliases counted as copies
	aliased int
	merging []*yaml.Node
}

type anchor struct {
	source
	values int // 0 until it has been read to its end
}

// pair is an entry of a YAML map. Its Name is the key as a Python value.
type pair = yamldoc.Entry[any]

// parseDocument returns a file's only document, or nil if it is empty.
func parseDocument(file *modelFile, data []byte) (*yaml.Node, error) {
	var document, second yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(data))
	err := stream.Decode(&document)
	if err == nil {
		if err = stream.Decode(&second); err == nil {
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

// syntaxError uses yamldoc's words, which give a line and do not quote an unknown alias: that may be a password.
func syntaxError(path string, data []byte, err error) error {
	fault := yamldoc.Explain(err, data)
	return malformedError{fmt.Errorf("%s:%d: %s", path, fault.Line, fault.Message)}
}

func (d *decoder) at(n *yaml.Node) position { return position{d.file, n.Line} }

// malformedError is an ErrMalformed with words of its own.
type malformedError struct{ error }

func (malformedError) Is(target error) bool { return target == ErrMalformed }

func (d *decoder) malformed(n *yaml.Node, format string, args ...any) error {
	return malformedError{d.fault(n, fmt.Errorf(format, args...))}
}

// fault says where an error arose.
func (d *decoder) fault(n *yaml.Node, err error) error {
	if len(d.path) == 0 {
		return d.at(n).errorf("%w", err)
	}
	keys := make([]string, len(d.path))
	for i, key := range d.path {
		keys[i] = python.Str(key)
	}
	return d.at(n).errorf("%.200s: %w", strings.Join(keys, d.syntax.Delimiter), err)
}

// scalar gives a scalar its type.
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

// decode reads a collection once, however many aliases or merge keys lead to it.
func (d *decoder) decode(use *yaml.Node) (source, error) {
	n := yamldoc.Unalias(use)
	if n.Kind == yaml.ScalarNode {
		return d.build(n)
	}
	if a := d.anchors[n]; a != nil {
		if a.values == 0 {
			return source{}, d.malformed(use, "an alias stands for something that contains it")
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
	if d.aliased += values; d.aliased > maxAliased {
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
		if text, ok := value.(string); ok && d.syntax.hasMarks(text) {
			if value, err = d.syntax.parse(text); err != nil {
				err = d.fault(n, err)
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
