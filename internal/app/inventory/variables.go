package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/python"
)

const useRendered = "is a Jinja template, which muster does not render; " +
	"save what `ansible-inventory --list` prints, with plain values in place of templates, and name that file"

// variable is a value as it was written. It is decoded only if a plan uses it, so the others may be templates or
// encrypted, and no error ever quotes one.
type variable struct {
	node *yaml.Node
	at   place
}

type variables map[string]*variable

// place is a line of a file.
type place struct {
	file string
	line int
}

func (p place) errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", p.file, p.line, fmt.Errorf(format, args...))
}

func isTemplate(text string) bool {
	return strings.Contains(text, "{{") || strings.Contains(text, "{%")
}

func unalias(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

// entries returns a map's keys and values in turn, those that << merges in first. A key's last value is its only one.
func (inv *Inventory) entries(n *yaml.Node, depth int) (pairs []*yaml.Node, err error) {
	if depth > maxDepth {
		return nil, errTooLarge
	}
	var own []*yaml.Node
	for entry := range slices.Chunk(n.Content, 2) {
		key, value := unalias(entry[0]), unalias(entry[1])
		if key.ShortTag() != "!!merge" {
			own = append(own, key, value)
			continue
		}
		sources := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			sources = value.Content
		}
		for _, source := range slices.Backward(sources) {
			if source = unalias(source); source.Kind != yaml.MappingNode {
				return nil, errors.New("<< merges only maps")
			}
			merged, err := inv.entries(source, depth+1)
			if err != nil {
				return nil, err
			}
			pairs = append(pairs, merged...)
		}
	}
	return lastOfEach(append(pairs, own...)), inv.spend(1 + len(own) + len(pairs))
}

func lastOfEach(pairs []*yaml.Node) (kept []*yaml.Node) {
	at := map[string]int{}
	for pair := range slices.Chunk(pairs, 2) {
		if i, seen := at[pair[0].Value]; seen {
			copy(kept[i:], pair)
		} else {
			at[pair[0].Value], kept = len(kept), append(kept, pair...)
		}
	}
	return kept
}

// decode returns a JSON value. Its errors are what follows the variable's name in a sentence.
func (inv *Inventory) decode(n *yaml.Node, depth int) (_ any, err error) {
	if n = unalias(n); depth > maxDepth || inv.spend(1) != nil {
		return nil, fmt.Errorf("cannot be read: %w", errTooLarge)
	}
	switch {
	case n.Tag == "!vault" || (len(n.Content) == 2 && n.Content[0].Value == "__ansible_vault"):
		return nil, errors.New("is encrypted")
	case n.Tag == "!unsafe" && n.Kind == yaml.ScalarNode:
		return n.Value, nil
	case len(n.Content) == 2 && n.Content[0].Value == "__ansible_unsafe":
		return n.Content[1].Value, nil
	case n.Kind == yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i := 0; i < len(list) && err == nil; i++ {
			list[i], err = inv.decode(n.Content[i], depth+1)
		}
		return list, err
	case n.Kind == yaml.MappingNode:
		object := map[string]any{}
		pairs, err := inv.entries(n, depth)
		for i := 0; i < len(pairs) && err == nil; i += 2 {
			if pairs[i].Kind != yaml.ScalarNode { // {{ x }} without quotes
				return nil, errors.New(useRendered)
			}
			object[pairs[i].Value], err = inv.decode(pairs[i+1], depth+1)
		}
		return object, err
	case isTemplate(n.Value):
		return nil, errors.New(useRendered)
	}
	return scalar(n)
}

func scalar(n *yaml.Node) (any, error) {
	value, err := python.Scalar(n)
	switch number := value.(type) {
	case nil, bool, int64:
		return value, err
	case float64:
		if !math.IsNaN(number) && !math.IsInf(number, 0) { // which JSON cannot hold
			return value, err
		}
	}
	return n.Value, nil
}

var pythonScalar = regexp.MustCompile(`^(True|False|None|[-+]?(0|[1-9](_?\d)*|0x[\da-fA-F]+|\d+\.\d*)|\.\d+)$`)

// literal reads a value of an INI file: as Python would if it is a literal there, and otherwise as text.
func literal(text string, at place) *variable {
	if strings.ContainsAny(text[:min(len(text), 1)], `'"[{TFN+-.0123456789`) {
		var document yaml.Node
		if yaml.Unmarshal([]byte(text), &document) == nil && len(document.Content) == 1 && asPython(document.Content[0]) {
			return &variable{document.Content[0], at}
		}
	}
	return &variable{&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: text}, at}
}

// asPython tells whether YAML that was read from one line is a Python literal too, and makes it mean the same.
func asPython(n *yaml.Node) bool {
	switch {
	case n.Kind != yaml.ScalarNode:
		return n.Style == yaml.FlowStyle && !slices.ContainsFunc(n.Content, func(n *yaml.Node) bool { return !asPython(n) })
	case n.Style != 0:
		return true
	case n.Value == "None":
		n.Tag, n.Value = "!!null", ""
		return true
	}
	return pythonScalar.MatchString(n.Value)
}
