package plan

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

var (
	varName  = regexp.MustCompile(`^\w[\w-]{0,63}$`)
	listText = regexp.MustCompile(`^\[[^\[\]]*,[^\[\]]*]$`)
)

// variable is one name under `vars`, with the value that takes precedence.
type variable struct {
	// value has no aliases or merge keys. It is null if the variable has no value.
	value *yaml.Node
	// initial is the value in the plan's own `vars`, or nil.
	initial *yaml.Node
	// unused is what to report if the plan does not use the variable: an error if mustBeUsed, and otherwise a warning.
	unused           *Error
	used, mustBeUsed bool
}

// readVars reads the plan's own variables, and then those of each of the options. Later values replace earlier ones.
func (p *parser) readVars(root *yaml.Node, options []api.Options) {
	p.vars = map[string]*variable{}
	if root.Kind == yaml.MappingNode {
		for _, entry := range p.pairs(p.value(root, "vars"), "vars") {
			value := p.checkVar(entry)
			p.vars[entry.key.Value] = &variable{value: value, initial: value}
		}
	}
	planFile := p.file
	defer func() { p.file = planFile }()
	for i, o := range options {
		isLatest := i == len(options)-1
		for _, file := range o.VarFiles {
			p.file = bounded(file.Name)
			for _, entry := range p.pairs(p.parseVars([]byte(file.Text)), "a file of variables") {
				p.giveVar(entry, isLatest, false)
			}
		}
		for _, name := range sortedKeys(o.Vars) {
			p.file = bounded(fmt.Sprintf("--var %.80s", yamldoc.Key(name)))
			value := p.parseVars(o.Vars[name])
			if value == nil {
				value = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
			}
			p.giveVar(pair{&yaml.Node{Kind: yaml.ScalarNode, Value: name}, withoutLines(value)}, isLatest, true)
		}
	}
}

func (p *parser) parseVars(data []byte) *yaml.Node {
	root, mistake := yamldoc.Read(data)
	if mistake != nil {
		p.giveUpAt(mistake.Line, bounded(mistake.Message))
	}
	if root != nil {
		p.charge(root, 1, 0)
	}
	return root
}

func withoutLines(n *yaml.Node) *yaml.Node {
	n.Line = 0
	for _, child := range n.Content {
		withoutLines(child)
	}
	return n
}

// giveVar sets a variable from outside the plan. Only the latest options must be used: a corrected plan may have dropped a
// variable that an earlier run was given.
func (p *parser) giveVar(entry pair, isLatest, mustBeUsed bool) {
	name := entry.key.Value
	if p.vars[name] == nil {
		p.vars[name] = &variable{}
	}
	v := p.vars[name]
	entry.value = p.conform(entry, v.initial)
	v.value, v.unused, v.mustBeUsed = p.checkVar(entry), nil, mustBeUsed
	if isLatest {
		v.unused = p.errorAt(entry.key, "the plan does not use the variable %.80s", yamldoc.Key(name))
	}
}

// conform gives a single value the type of the plan's own value. On a command line, the text "1.10" looks like a number,
// and a list looks like a text.
func (p *parser) conform(given pair, initial *yaml.Node) *yaml.Node {
	value := given.value
	if isNull(initial) && value.Line == 0 && listText.MatchString(value.Value) {
		p.fail(value, "this may be a list or a text. To say which, give the variable such a default in the plan, or use --vars")
	}
	if isNull(initial) || isNull(value) || value.Kind != yaml.ScalarNode {
		return value
	}
	conformed := *value
	switch {
	case initial.Kind != yaml.ScalarNode:
		if value.Line == 0 && strings.IndexAny(value.Value, "[{") == 0 {
			return withoutLines(p.parseVars([]byte(value.Value)))
		}
	case isFlag(initial):
		if _, ok := flags[strings.ToLower(value.Value)]; !ok {
			p.fail(value, "%s must be true or false, as it is in the plan's vars", given.key.Value)
		}
		conformed.Tag = "!!bool"
	case initial.ShortTag() == "!!str":
		conformed.Tag, conformed.Style = "!!str", yaml.DoubleQuotedStyle
	}
	return &conformed
}

// checkVar checks a variable's name, refuses a secret in its value, and returns the value without aliases and merge keys.
func (p *parser) checkVar(entry pair) *yaml.Node {
	name := entry.key.Value
	if !varName.MatchString(name) {
		p.fail(entry.key, "a variable's name must be 1 to 64 letters, digits, _ or -, not %.80q", yamldoc.Key(name))
	}
	value := p.flatten(entry.value)
	p.inVars = true
	p.freeForm(value, name, false)
	p.inVars = false
	return value
}

func (p *parser) flatten(n *yaml.Node) *yaml.Node {
	flat := *n
	flat.Content = nil
	if origin, ok := p.origin[n]; ok {
		p.origin[&flat] = origin
	}
	switch n.Kind {
	case yaml.SequenceNode:
		for _, item := range items(n) {
			flat.Content = append(flat.Content, p.flatten(item))
		}
	case yaml.MappingNode:
		for _, entry := range p.pairs(n, "a variable") {
			flat.Content = append(flat.Content, entry.key, p.flatten(entry.value))
		}
	default:
		if strings.Contains(n.Value, "${{") && n.Line > 0 {
			p.warn(n, "${{ }} in a variable's value is not filled in, and stays as it is")
		}
	}
	return &flat
}

// lookUpVar returns the value of vars.NAME or vars.NAME.KEY, or nil after an error. at is the text that has the path.
func (p *parser) lookUpVar(at *yaml.Node, path string) *yaml.Node {
	keys := strings.Split(path, ".")[1:]
	v := p.vars[keys[0]]
	if v == nil || isNull(v.value) {
		hint := fmt.Sprintf("; give it one under vars, or with --var %.80s=VALUE", keys[0])
		if near := suggest.Closest(keys[0], sortedKeys(p.vars)); v == nil && near != "" {
			hint = fmt.Sprintf("; did you mean %q?", near)
		}
		p.fail(at, "the variable %.80s has no value%s", keys[0], hint)
		return nil
	}
	v.used = true
	value := v.value
	for i, key := range keys[1:] {
		var known []string
		var found *yaml.Node
		for j := 0; value.Kind == yaml.MappingNode && j < len(value.Content); j += 2 {
			if known = append(known, value.Content[j].Value); value.Content[j].Value == key {
				found = value.Content[j+1]
			}
		}
		p.visit(at, len(known))
		if isNull(found) {
			p.fail(at, "the variable %.80s has no value for %.80s%s", strings.Join(keys[:i+1], "."), key,
				suggest.Nearest(key, known))
			return nil
		}
		value = found
	}
	return value
}

// usedVars reports the variables that were given but not used, and returns the used ones as JSON.
func (p *parser) usedVars() (used action.Params) {
	var usedNames []string
	for _, name := range sortedKeys(p.vars) {
		if v := p.vars[name]; v.used {
			data, _ := json.Marshal(p.freeForm(v.value, name, false)) // freeForm returns only plain values
			put(&used, name, data)
			usedNames = append(usedNames, name)
		}
	}
	for _, name := range sortedKeys(p.vars) {
		v := p.vars[name]
		if v.used || v.unused == nil || len(p.errs)+len(p.plan.Warnings) >= maxErrors*10 {
			continue
		}
		if near := suggest.Closest(name, usedNames); near != "" {
			v.unused.Message += fmt.Sprintf("; did you mean %q?", near)
		}
		if v.mustBeUsed {
			p.report(v.unused)
		} else {
			p.plan.Warnings = append(p.plan.Warnings, v.unused)
		}
	}
	return used
}
