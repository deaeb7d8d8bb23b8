package reclass

import (
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
)

// Explanation describes how a parameter got its value.
type Explanation struct {
	Key   string `json:"key"`
	Value string `json:"value,omitempty"` // as JSON; empty if there is an error
	Error string `json:"error,omitempty"`
	// Steps lists the lines of the model that set the key, in merge order. The list starts with any lines that overrode a
	// parent key, or that set a parent key by reference. Steps is empty if the same parameter was explained earlier in the
	// result.
	Steps []Step `json:"steps,omitempty"`
}

// Step describes how one line of a file affected a value.
type Step struct {
	Class string `json:"class,omitempty"` // empty for the node's own file, and for the automatic parameters
	File  string `json:"file"`
	Line  int    `json:"line,omitempty"`
	Key   string `json:"key"`
	// Effect is one of "sets", "replaces", "overrides", "merges", "appends", "is ignored", "fails" and "is not reached".
	Effect   string `json:"effect"`
	Constant bool   `json:"constant,omitempty"`
	Written  string `json:"written"` // the value as JSON, with its references unresolved
	// Uses explains each parameter that this line refers to.
	Uses []*Explanation `json:"uses,omitempty"`
}

const (
	effectIgnored   = "is ignored"
	effectOverrides = "overrides"
)

func replaceEffect(earlier, overrides bool) string {
	switch {
	case overrides:
		return effectOverrides
	case earlier:
		return "replaces"
	}
	return "sets"
}

func extendEffect(k kind) string {
	if k == kindList {
		return "appends"
	}
	return "merges"
}

// trace records what the next value merged into c did, such as "replaces" or "appends". It does nothing except during
// Explain.
func (r *resolver) trace(c *cell, effect string) {
	if r.effects != nil {
		r.effects[c] = append(r.effects[c], effect)
	}
}

// Explain describes how a parameter of a node got its value. It works even if that parameter or others fail to resolve.
// The key is a path as in a reference, such as ntp:servers, and may end in a list index.
func (m *Model) Explain(node, key string) (*Explanation, error) {
	file, err := m.nodeFile(node)
	if err != nil {
		return nil, err
	}
	w, err := m.walk(file)
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", node, err)
	}
	x := explainer{resolver: w.resolver(w.parameters), explained: map[*cell]bool{}}
	x.peers, x.effects = m.nodes.files, map[*cell][]string{}
	e := x.explain(m.settings.Syntax.split(key))
	if e.Steps == nil {
		return nil, fmt.Errorf("node %s: %s: %s", node, key, e.Error)
	}
	return e, nil
}

type explainer struct {
	*resolver
	explained map[*cell]bool
}

func (x explainer) explain(keys []string) *Explanation {
	e, c := &Explanation{Key: strings.Join(keys, x.settings.Syntax.Delimiter)}, x.root
	var parents []*cell
	for i, key := range keys {
		value, err := x.value(c)
		if err != nil {
			break // explain the parent that failed
		}
		var child *cell
		if b, ok := value.(*branch); ok {
			child = b.child(key)
		}
		if child == nil {
			e.Error = "there is no such parameter"
			if i > 0 {
				e.Error = fmt.Sprintf("%s has no key %s", strings.Join(keys[:i], x.settings.Syntax.Delimiter), key)
			}
			return e
		}
		parents, c = append(parents, c), child
	}
	if value, _, err := x.renderCell(c); err != nil {
		e.Error = err.Error()
	} else {
		e.Value = compactJSON(value)
	}
	if x.explained[c] {
		return e
	}
	x.explained[c] = true
	for _, outer := range parents {
		for i, l := range outer.layers {
			if l.overrides || isComputed(l.value) {
				e.Steps = append(e.Steps, x.step(outer, i))
			}
		}
	}
	e.Steps = append(e.Steps, x.steps(c)...)
	return e
}

func (x explainer) steps(c *cell) (steps []Step) {
	for i, l := range c.layers {
		step := x.step(c, i)
		switch v := l.value.(type) {
		case *cell: // an element of a map or list that came from a reference
			step.Uses = []*Explanation{x.explain(v.keys())}
		case *template:
			step.Uses = x.uses(v)
		case *query:
			for _, t := range v.tests {
				if t.literal == nil {
					step.Uses = append(step.Uses, x.explain(t.self))
				}
			}
		}
		steps = append(steps, step)
	}
	return steps
}

func (x explainer) step(c *cell, i int) Step {
	l, effects := c.layers[i], x.effects[c]
	step := Step{
		File: l.at.file.path, Line: l.at.line, Key: c.path(x.settings.Syntax.Delimiter),
		Effect: "is not reached", Constant: l.constant, Written: compactJSON(x.written(l.value)),
	}
	if l.at.file.isClass {
		step.Class = l.at.file.name
	}
	if i < len(effects) {
		step.Effect = effects[i]
	} else if i == len(effects) {
		step.Effect = "fails"
	}
	return step
}

// uses explains each reference in a template. A nested reference comes before the reference that contains it.
func (x explainer) uses(t *template) (uses []*Explanation) {
	for _, p := range t.parts {
		if p.path != nil && x.limitErr == nil {
			uses = append(uses, x.uses(p.path)...)
			if keys, err := x.keysOf(p.path); err == nil {
				uses = append(uses, x.explain(keys))
			}
		}
	}
	return uses
}

// written returns a value as it appears in its file, with references unresolved.
func (x explainer) written(value any) any {
	switch v := value.(type) {
	case *template:
		return v.written
	case *query:
		return v.written
	case nodeProperty:
		return v(x.node)
	case *cell:
		s := &x.settings.Syntax
		return s.Reference[0] + v.path(s.Delimiter) + s.Reference[1]
	case []source:
		list := make([]any, len(v))
		for i, element := range v {
			list[i] = x.written(element.value)
		}
		return list
	case *sourceMap:
		dict := python.NewDict()
		for _, entry := range v.entries {
			dict.Set(entry.key, x.written(entry.value))
		}
		return dict
	}
	return value
}

func compactJSON(value any) string {
	var text strings.Builder
	_ = python.WriteJSON(&text, value, false) // writing to a strings.Builder cannot fail
	return strings.TrimSuffix(text.String(), "\n")
}
