package inventory

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/python"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// templateProblem ends an error message that starts with the name of a variable or a description of a value.
const templateProblem = "is a Jinja template, which the inventory source does not render; " + ansibleAdvice

// variable is an undecoded value. It is decoded only if a plan uses it, so unused variables may be templates or
// encrypted. Errors never quote the value.
type variable struct {
	node *yaml.Node
	at   place
}

type variables map[string]*variable

// place is a file and line, for errors.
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

// entry is a key and its value in a YAML map. Neither node is an alias.
type entry = yamldoc.Entry[string]

// entries lists a map's entries as Ansible reads them: merged entries come first, and a repeated key takes its last value.
func (inv *Inventory) entries(n *yaml.Node, depth int) ([]entry, error) {
	if depth > maxDepth {
		return nil, errTooLarge
	}
	entries, err := yamldoc.MapReader[string]{
		Order: yamldoc.MergedFirst,
		Name:  func(key, _ *yaml.Node) (string, bool, error) { return yamldoc.Unalias(key).Value, true, nil },
		Merged: func(m yamldoc.Merge) ([]entry, error) {
			source := yamldoc.Unalias(m.Source)
			if source.Kind != yaml.MappingNode {
				return nil, errors.New("<< merges only maps; give it a map or a list of maps")
			}
			return inv.entries(source, depth+1)
		},
		Count: func(own, merged int) error { return inv.spend(1 + 2*(own+merged)) }, // the map, its keys and its values
	}.Entries(n)
	for i, e := range entries {
		entries[i].Key, entries[i].Value = yamldoc.Unalias(e.Key), yamldoc.Unalias(e.Value)
	}
	return entries, err
}

// decode converts a node to a JSON value. Its errors are worded to follow the variable's name, as in "is encrypted".
func (inv *Inventory) decode(n *yaml.Node, depth int) (_ any, err error) {
	n = yamldoc.Unalias(n)
	if depth > maxDepth || inv.spend(1) != nil {
		return nil, fmt.Errorf("cannot be read: %w", errTooLarge)
	}
	switch {
	case n.Tag == "!vault" || (len(n.Content) == 2 && n.Content[0].Value == "__ansible_vault"):
		return nil, errors.New("is encrypted; " + ansibleAdvice)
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
		entries, err := inv.entries(n, depth)
		for i := 0; i < len(entries) && err == nil; i++ {
			if entries[i].Key.Kind != yaml.ScalarNode { // YAML reads an unquoted {{ x }} as a map whose key is a map
				return nil, errors.New(templateProblem)
			}
			object[entries[i].Name], err = inv.decode(entries[i].Value, depth+1)
		}
		return object, err
	case isTemplate(n.Value):
		return nil, errors.New(templateProblem)
	}
	return scalar(n)
}

// scalar returns a null, a boolean or a number as Ansible would read it. Any other value is returned as its text.
func scalar(n *yaml.Node) (any, error) {
	value, err := python.Scalar(n)
	switch number := value.(type) {
	case nil, bool, int64:
		return value, err
	case float64:
		if !math.IsNaN(number) && !math.IsInf(number, 0) { // JSON has no NaN or infinity
			return value, err
		}
	}
	return n.Value, nil
}

var pythonScalar = regexp.MustCompile(`^(True|False|None|[-+]?(0|[1-9](_?\d)*|0x[\da-fA-F]+|\d+\.\d*)|\.\d+)$`)

// iniValue parses a value from an INI file. As in Ansible, a Python literal keeps its type and anything else is text.
func iniValue(text string, at place) *variable {
	if strings.ContainsAny(text[:min(len(text), 1)], `'"[{TFN+-.0123456789`) {
		var document yaml.Node
		if yaml.Unmarshal([]byte(text), &document) == nil && len(document.Content) == 1 && asPython(document.Content[0]) {
			return &variable{document.Content[0], at}
		}
	}
	return &variable{&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: text}, at}
}

// asPython reports whether a value that was parsed as YAML is also a valid Python literal, such as [1, 'a']. As a side
// effect, it changes each Python None in the value to a YAML null.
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
