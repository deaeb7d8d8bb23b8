package classmap

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/suggest"
)

// Parse reads a mapping from JSON, which must be well-formed. The JSON is a map from rule names to rules, or a list of
// such maps. Rules keep the order in which they are written.
func Parse(data json.RawMessage) (m Mapping, err error) {
	var parts []json.RawMessage
	if json.Unmarshal(data, &parts) != nil {
		parts = []json.RawMessage{data}
	}
	for _, part := range parts {
		decoder := json.NewDecoder(bytes.NewReader(part))
		decoder.UseNumber()
		if token, _ := decoder.Token(); token != json.Delim('{') {
			return nil, errors.New("must be a map from rule names to rules, or a list of such maps")
		}
		for decoder.More() {
			var body any
			name, _ := decoder.Token()
			if err := decoder.Decode(&body); err != nil {
				return nil, err
			}
			var p parser
			m = append(m, p.rule(fmt.Sprintf("%.80s", name), body))
			if p.err != nil {
				return nil, fmt.Errorf("rule %.80s: %w", name, p.err)
			}
		}
	}
	return m, nil
}

// parser reads one rule. Its methods carry on after an error, and keep the first error in err.
type parser struct{ err error }

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

func (p *parser) rule(name string, body any) rule {
	fields := p.fields(body, "a rule", "expression", "node_class", "node_param", "cluster_param")
	classes := p.fields(fields["node_class"], "node_class", "value_template", "value")
	r := rule{
		name:           name,
		classTemplates: p.texts(classes["value_template"], "node_class: value_template"),
		classes:        p.texts(classes["value"], "node_class: value"),
		nodeParams:     p.params(fields["node_param"], "node_param"),
		clusterParams:  p.params(fields["cluster_param"], "cluster_param"),
	}
	for _, expression := range p.texts(fields["expression"], "expression") {
		if expression != "" && expression != "all" {
			r.conditions = append(r.conditions, p.condition(expression))
		}
	}
	return r
}

var comparison = regexp.MustCompile(`(?s)^(.*?)__(equals|startswith)__(.*)$`)

func (p *parser) condition(expression string) condition {
	switch m := comparison.FindStringSubmatch(expression); {
	case m == nil:
		p.fail("the expression %.80q is not valid; use all, A__equals__B or A__startswith__B", expression)
		return condition{}
	case m[2] == "equals":
		return condition{m[1], m[3], func(left, right string) bool { return left == right }}
	default:
		return condition{m[1], m[3], strings.HasPrefix}
	}
}

func (p *parser) params(value any, what string) map[string]param {
	params := map[string]param{}
	for name, body := range p.fields(value, what) {
		fields := p.fields(body, what+": "+name, "value", "value_template")
		value, given := fields["value"]
		// A rule may have both value and value_template, because a reclass class cannot remove an inherited key, only blank
		// it. So value_template is used if value is blank.
		switch template, isText := fields["value_template"].(string); {
		case isText && (value == nil || value == ""):
			params[name] = param{template: &template}
		case given:
			params[name] = param{value: value}
		default:
			p.fail("%s: %s needs a value, or a value_template that is text", what, name)
		}
	}
	return params
}

// fields returns value as a map. If valid keys are given, any other key is an error. what names the value in errors.
func (p *parser) fields(value any, what string, valid ...string) map[string]any {
	fields, ok := value.(map[string]any)
	if !ok && value != nil {
		p.fail("%s must be a map", what)
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if valid != nil && !slices.Contains(valid, key) {
			p.fail("unknown key %.80q in %s%s", key, what, suggest.Nearest(key, valid))
		}
	}
	return fields
}

// texts returns value as a list of strings. A single string counts as a list with one item.
func (p *parser) texts(value any, what string) (texts []string) {
	items, isList := value.([]any)
	if !isList && value != nil {
		items = []any{value}
	}
	for _, item := range items {
		text, ok := item.(string)
		if !ok {
			p.fail("%s must be a string or a list of strings", what)
		}
		texts = append(texts, text)
	}
	return texts
}
