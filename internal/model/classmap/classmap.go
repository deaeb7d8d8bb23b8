// Package classmap implements salt-formula-reclass's class_mapping. A mapping is a list of rules that give a new node
// its classes and parameters, based on the data that the node reports about itself (node_data).
//
// Rules refer to that data with placeholders such as <<node_hostname>>. Placeholders are filled in once, after the rule
// has been parsed, so a node's data is always plain text and cannot add an operator or another placeholder.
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

// Mapping is a list of rules, in the order in which they apply.
type Mapping []rule

type rule struct {
	name       string
	conditions []condition
	// classTemplates are class names with placeholders. A node gets them before the fixed classes.
	classTemplates, classes   []string
	nodeParams, clusterParams map[string]param
}

// condition compares two strings, either of which may contain placeholders.
type condition struct {
	left, right string
	holds       func(left, right string) bool
}

// param is a parameter that a rule sets. If it has a template, the parameter is set to the template with its
// placeholders filled in. Otherwise the parameter is set to value.
type param struct {
	value    any
	template *string
}

// Result holds the classes and parameters of all the rules that matched.
type Result struct {
	Classes       []string
	Node, Cluster map[string]any
	// Warnings name the rules that did not match because their expression needs data that is missing or is not a scalar.
	Warnings []string
}

// Apply classifies a node by its data. If a rule's expression needs a key that data lacks, the rule does not match. If
// a rule matches and its classes or parameters need such a key, Apply returns an error.
func (m Mapping) Apply(data map[string]any) (*Result, error) {
	result := &Result{Node: map[string]any{}, Cluster: map[string]any{}}
	for _, r := range m {
		f := &filler{data: data}
		matches := r.matches(f)
		if f.err != nil {
			result.Warnings = append(result.Warnings, fmt.Sprintf("rule %s does not match: %v", r.name, f.err))
		}
		if !matches || f.err != nil {
			continue
		}
		for _, template := range r.classTemplates {
			result.addClass(f.fill(template))
		}
		for _, class := range r.classes {
			result.addClass(class)
		}
		f.set(result.Node, r.nodeParams)
		f.set(result.Cluster, r.clusterParams)
		if f.err != nil {
			return nil, fmt.Errorf("rule %s: %w", r.name, f.err)
		}
	}
	return result, nil
}

func (r rule) matches(f *filler) bool {
	for _, c := range r.conditions {
		if !c.holds(f.fill(c.left), f.fill(c.right)) {
			return false
		}
	}
	return true
}

func (r *Result) addClass(class string) {
	if !slices.Contains(r.Classes, class) {
		r.Classes = append(r.Classes, class)
	}
}

var placeholder = regexp.MustCompile(`<<[^<>]+>>`)

// filler replaces placeholders with a node's data. It keeps the first error in err.
type filler struct {
	data map[string]any
	err  error
}

func (f *filler) set(into map[string]any, params map[string]param) {
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if p := params[name]; p.template != nil {
			into[name] = f.fill(*p.template)
		} else {
			into[name] = p.value
		}
	}
}

func (f *filler) fill(template string) string {
	return placeholder.ReplaceAllStringFunc(template, func(match string) string {
		text, err := f.lookUp(strings.Trim(match, "<>"))
		if f.err == nil {
			f.err = err
		}
		return text
	})
}

// lookUp returns the node's value for key, formatted as Python's str() would format it.
func (f *filler) lookUp(key string) (string, error) {
	value, found := f.data[key]
	if !found || strings.HasPrefix(key, "__") { // keys such as __pub_id come from Salt, not from the node
		return "", fmt.Errorf("node_data has no %s", key)
	}
	switch value := value.(type) {
	case json.Number:
		return value.String(), nil
	case nil, bool, string:
		return python.Str(value), nil
	}
	return "", fmt.Errorf("%s in node_data is a list or a map; a placeholder needs text, a number or a boolean", key)
}
