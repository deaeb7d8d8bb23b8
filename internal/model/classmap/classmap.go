// Package classmap is salt-formula-reclass's class_mapping: rules that give a new node its classes and parameters,
// from what the node says of itself. What it says is only ever text: it is filled in after a rule has been parsed, once.
package classmap

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
)

// Mapping is the rules, in order.
type Mapping []rule

type rule struct {
	name       string
	conditions []condition
	// templates come before classes.
	templates, classes []string
	node, cluster      map[string]param
}

type condition struct {
	left, right string
	holds       func(left, right string) bool
}

type param struct {
	value    any
	template *string
}

// Result is what the matching rules add up to.
type Result struct {
	Classes       []string
	Node, Cluster map[string]any
	// Warnings name the rules that did not match for want of data.
	Warnings []string
}

// Apply classifies a node. A rule whose expression needs data that the node did not give does not match. It is an
// error if a rule that does match needs such data.
func (m Mapping) Apply(data map[string]any) (*Result, error) {
	result := &Result{Node: map[string]any{}, Cluster: map[string]any{}}
	for _, r := range m {
		f := &filler{data: data}
		matches := !slices.ContainsFunc(r.conditions, func(c condition) bool { return !c.holds(f.fill(c.left), f.fill(c.right)) })
		if f.err != nil {
			result.Warnings = append(result.Warnings, fmt.Sprintf("rule %s does not match: %v", r.name, f.err))
		}
		if !matches || f.err != nil {
			continue
		}
		for _, template := range r.templates {
			result.addClass(f.fill(template))
		}
		for _, class := range r.classes {
			result.addClass(class)
		}
		f.set(result.Node, r.node)
		if f.set(result.Cluster, r.cluster); f.err != nil {
			return nil, fmt.Errorf("rule %s: %w", r.name, f.err)
		}
	}
	return result, nil
}

func (r *Result) addClass(class string) {
	if !slices.Contains(r.Classes, class) {
		r.Classes = append(r.Classes, class)
	}
}

var placeholder = regexp.MustCompile(`<<[^<>]+>>`)

// filler fills templates in, and keeps the first error.
type filler struct {
	data map[string]any
	err  error
}

func (f *filler) set(into map[string]any, params map[string]param) {
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if into[name] = params[name].value; params[name].template != nil {
			into[name] = f.fill(*params[name].template)
		}
	}
}

func (f *filler) fill(template string) string {
	return placeholder.ReplaceAllStringFunc(template, func(mark string) string {
		text, err := f.lookUp(strings.Trim(mark, "<>"))
		if f.err == nil {
			f.err = err
		}
		return text
	})
}

// lookUp returns a datum as Python prints it.
func (f *filler) lookUp(key string) (string, error) {
	value, found := f.data[key]
	if !found || strings.HasPrefix(key, "__") { // Salt adds those
		return "", fmt.Errorf("node_data has no %s", key)
	}
	switch value := value.(type) {
	case json.Number:
		return value.String(), nil
	case nil, bool, string:
		return python.Str(value), nil
	}
	return "", fmt.Errorf("%s in node_data is a list or a map, which cannot be put into text", key)
}
