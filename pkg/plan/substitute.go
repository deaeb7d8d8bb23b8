package plan

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// Variables are put into the parsed document, never into its text. So a value cannot end a string or begin a key, whatever
// characters it has. The other paths have no value yet. A text that has one becomes a template, which only `with`, `when`
// and `unless` accept.

// substitute returns the plan with its variables filled in. It leaves the plan's own `vars` as they are.
func (p *parser) substitute(root *yaml.Node) *yaml.Node {
	if root.Kind != yaml.MappingNode {
		return root
	}
	filled := *root
	filled.Content = slices.Clone(root.Content)
	for i := 0; i < len(root.Content); i += 2 {
		if root.Content[i].Value != "vars" {
			filled.Content[i+1] = p.substituteIn(root.Content[i+1], false)
		}
	}
	return &filled
}

// substituteIn returns the node itself if it has no ${{, and otherwise a copy: an alias may share the original.
// inWithVars is true under an inventory's with_vars, where a $ begins the name of a host's variable.
func (p *parser) substituteIn(original *yaml.Node, inWithVars bool) *yaml.Node {
	n := yamldoc.Unalias(original)
	if n.Kind == yaml.ScalarNode {
		if !strings.Contains(n.Value, "${{") {
			return original
		}
		return p.substituteText(n, inWithVars)
	}
	result := original
	for i, child := range n.Content {
		var key string
		if n.Kind == yaml.MappingNode {
			key = yamldoc.Unalias(n.Content[i-i%2]).Value
		}
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			if strings.Contains(key, "${{") {
				p.fail(child, "${{ }} can stand only in a value, not in a key")
			}
			continue
		}
		filled := p.substituteIn(child, inWithVars || key == "with_vars")
		if filled != child && result == original {
			result = p.copyAt(n, n)
			result.Content = slices.Clone(n.Content)
		}
		if filled != child {
			result.Content[i] = filled
		}
	}
	return result
}

// copyAt returns a shallow copy of n, for which errors point to the place of at.
func (p *parser) copyAt(n, at *yaml.Node) *yaml.Node {
	clone := *n
	clone.Line = at.Line
	if origin, ok := p.origin[at]; ok {
		p.origin[&clone] = origin
	}
	return &clone
}

func (p *parser) substituteText(n *yaml.Node, inWithVars bool) *yaml.Node {
	parts, err := splitText(n.Value)
	if err != nil {
		p.fail(n, "%v", err)
		return n
	}
	if path := (template{Parts: parts}).wholePath(); strings.HasPrefix(path, varsPrefix) {
		value := p.lookUpVar(n, path)
		if value == nil {
			return n
		}
		p.charge(value, 1, 0)
		return p.place(value, n, filledIn{path: path, whole: true}, inWithVars)
	}
	text := p.copyAt(n, n)
	text.Tag, text.Style = "!!str", yaml.DoubleQuotedStyle
	from := filledIn{parts: parts}
	for i, piece := range parts {
		if !strings.HasPrefix(piece.Path, varsPrefix) {
			continue
		}
		parts[i], from.path = part{Variable: piece.Path}, piece.Path
		if value := p.lookUpVar(n, piece.Path); value != nil && value.Kind != yaml.ScalarNode {
			p.fail(n, "%s is a list or a map, so it cannot be part of a text", piece.Path)
		} else if value != nil {
			p.charge(value, 1, 0)
			parts[i].Text = value.Value
		}
	}
	isTemplate := slices.ContainsFunc(parts, func(piece part) bool { return piece.Path != "" })
	if isTemplate {
		put(&p.templates, text, parts)
		text.Value = describe(parts)
	} else if text.Value, err = joinVariables(parts, inWithVars); err != nil {
		p.fail(n, "%v", err)
	}
	if from.path != "" {
		put(&p.filled, text, from)
	}
	return text
}

// describe returns a template as a text in which only the variables are filled in. It is for the search for secrets.
func describe(parts []part) string {
	var text strings.Builder
	for _, piece := range parts {
		text.WriteString(piece.Text)
		if piece.Path != "" {
			text.WriteString("${{" + piece.Path + "}}")
		}
	}
	return text.String()
}

func joinVariables(parts []part, inWithVars bool) (string, error) {
	for i := 0; inWithVars && i < len(parts); i++ {
		if parts[i].Variable != "" {
			parts[i].Text = strings.ReplaceAll(parts[i].Text, "$", "$$")
		}
	}
	return join(parts, nil)
}

// filledIn says which variable a node comes from. whole is true if the node is all of the variable's value.
type filledIn struct {
	path  string
	whole bool
	// parts are those of a text that has variables within it.
	parts []part
}

// place returns a copy of a variable's value that stands in place of the text at.
func (p *parser) place(value, at *yaml.Node, from filledIn, inWithVars bool) *yaml.Node {
	placed := p.copyAt(value, at)
	put(&p.filled, placed, from)
	if inWithVars {
		placed.Value = strings.ReplaceAll(placed.Value, "$", "$$")
	}
	placed.Content = nil
	for i, child := range value.Content {
		isKey := value.Kind == yaml.MappingNode && i%2 == 0
		placed.Content = append(placed.Content, p.place(child, at, filledIn{path: from.path}, inWithVars && !isKey))
	}
	return placed
}

// refuseVariable refuses a variable that would give the plan its stages, or a stage its keys.
func (r *reader) refuseVariable(n *yaml.Node, what string) {
	if r.filled[n].whole && n.Kind != yaml.ScalarNode {
		r.fail(n, "a variable cannot stand for %s; write the keys in the plan, and use variables for their values", what)
	}
}
