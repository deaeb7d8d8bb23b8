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

// Parse reads rules from valid JSON: a map from their names, or a list of such maps.
func Parse(data json.RawMessage) (m Mapping, err error) {
	var parts []json.RawMessage
	if json.Unmarshal(data, &parts) != nil {
		parts = []json.RawMessage{data}
	}
	for _, part := range parts {
		decoder := json.NewDecoder(bytes.NewReader(part))
		decoder.UseNumber()
		if token, _ := decoder.Token(); token != json.Delim('{') {
			return nil, errors.New("must be a map of rules, by their names")
		}
		for decoder.More() {
			var body any
			name, _ := decoder.Token()
			if err := decoder.Decode(&body); err != nil {
				return nil, err
			}
			var p parser
			if m = append(m, p.rule(fmt.Sprintf("%.80s", name), body)); p.err != nil {
				return nil, fmt.Errorf("rule %.80s: %w", name, p.err)
			}
		}
	}
	return m, nil
}

// parser keeps the first error.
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
		name:      name,
		templates: p.texts(classes["value_template"], "node_class: value_template"),
		classes:   p.texts(classes["value"], "node_class: value"),
		node:      p.params(fields["node_param"], "node_param"),
		cluster:   p.params(fields["cluster_param"], "cluster_param"),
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
		p.fail("the expression %.80q is none of all, A__equals__B and A__startswith__B", expression)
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
		// A later class can only blank a value, not remove it, so a template beats a blank.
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

// fields reads a map, which may have only the valid keys if any are given.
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

// texts reads a list of texts. One alone is a list of one.
func (p *parser) texts(value any, what string) (texts []string) {
	items, isList := value.([]any)
	if !isList && value != nil {
		items = []any{value}
	}
	for _, item := range items {
		text, ok := item.(string)
		if texts = append(texts, text); !ok {
			p.fail("%s must be text, or a list of texts", what)
		}
	}
	return texts
}
