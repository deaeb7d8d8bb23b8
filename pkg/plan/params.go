package plan

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/pkg/action"
)

// params reads a `with` block as the parameters of an action, for the stage with that index. It also returns each key's
// YAML node, for error messages.
func (p *parser) params(n *yaml.Node, a action.Action, stage int) (action.Params, map[string]*yaml.Node) {
	p.withOf = &stage
	defer func() { p.withOf = nil }()
	p.refuseVariable(n, "all of `with`")
	keys, known := p.keysOf(a.Type)
	if len(keys) == 0 && len(p.pairs(n, "with")) > 0 {
		p.fail(n, "%s takes no parameters", a.Name)
		return nil, nil
	}
	if !isNull(n) && n.Kind != yaml.MappingNode {
		p.fail(n, "the parameters of %s must be a map of keys and values", a.Name)
		return nil, nil
	}
	fields := p.fields(n, "the parameters of "+a.Name, keys...)
	p.refuseBlankParams(n, known)
	params := action.Params{}
	for _, key := range sortedKeys(fields) {
		params[key], _ = json.Marshal(p.field(fields[key], key, known[key])) // field returns only plain values
		if known[key].Tag.Get("reference") == "only" && !isReference(params[key]) {
			p.fail(fields[key], "%s may hold secrets, so its value may not be written in the plan; write {file: PATH}", key)
		}
	}
	for _, entry := range p.pairs(n, "with") { // for a parameter of type any, null is a value
		if t := known[entry.key.Value].Type; t != nil && t.Kind() == reflect.Interface && isNull(entry.value) {
			params[entry.key.Value], fields[entry.key.Value] = json.RawMessage("null"), entry.key
		}
	}
	return params, fields
}

// checkDistinct refuses a stage in which two targets have the same value for a key that is tagged distinct.
func (p *parser) checkDistinct(s *Stage, source stageSource) {
	ignored := map[int]bool{}
	mark(ignored, s.Ignored)
	keys, fields := p.keysOf(source.action.Type)
	for _, key := range keys {
		if fields[key].Tag.Get("distinct") != "true" {
			continue
		}
		holders := map[string]string{}
		for _, i := range s.Targets {
			t := &p.plan.Targets[i]
			value := strings.ToLower(string(t.Params(s)[key]))
			if ignored[i] || value == "" || value == `""` {
				continue
			}
			if other, taken := holders[value]; taken {
				p.fail(cmp.Or(p.targets[i].params[[2]string{s.Name, key}], source.params[key]),
					"stage %s gives %s and %s the same %s; put each target's %[4]s in its own `with`", s.Name, other, t.Name, key)
				break
			}
			holders[value] = t.Name
		}
	}
}

func isReference(param json.RawMessage) bool {
	var value any
	param, _ = fillParam("", param, findUnknown)
	_ = json.Unmarshal(param, &value) // it was just marshalled
	_, is := action.AsReference(value)
	return is
}

// structKeys are the keys that a plan may give a struct.
type structKeys struct {
	sorted []string
	fields map[string]reflect.StructField
}

// keysOf returns a struct's keys and fields. It caches them, since it may be called for each of 100,000 targets.
func (p *parser) keysOf(t reflect.Type) ([]string, map[string]reflect.StructField) {
	if _, known := p.structs[t]; !known {
		fields := map[string]reflect.StructField{}
		for field := range t.Fields() {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
				fields[key] = field
			}
		}
		put(&p.structs, t, structKeys{sortedKeys(fields), fields})
	}
	return p.structs[t].sorted, p.structs[t].fields
}

// param converts a YAML node to a JSON value that can be decoded into the Go type t.
func (p *parser) param(n *yaml.Node, key string, t reflect.Type) any {
	if p.templates[n] != nil && t.Kind() != reflect.Pointer {
		if t.Kind() == reflect.Interface || t.Kind() == reflect.Map {
			p.freeForm(n, key, false) // which refuses a secret
		} else {
			p.refuseSecretInText(n, key)
		}
		return p.template(n, key, t)
	}
	if parse, ok := reflect.New(t).Interface().(encoding.TextUnmarshaler); ok {
		if err := parse.UnmarshalText([]byte(p.text(n, key))); err != nil {
			p.fail(n, "%s: %v", key, err)
		}
		return n.Value
	}
	if t == reflect.TypeFor[json.RawMessage]() {
		return p.ordered(n, key)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return p.param(n, key, t.Elem())
	case reflect.String:
		p.refuseSecretInText(n, key)
		return p.text(n, key)
	case reflect.Bool:
		return p.flag(n, key)
	case reflect.Int:
		return p.count(n, key, 0)
	case reflect.Slice:
		list := []any{}
		for _, item := range items(n) {
			list = append(list, p.param(item, key, t.Elem()))
		}
		return list
	case reflect.Struct:
		keys, known := p.keysOf(t)
		fields, object := p.fields(n, key, keys...), map[string]any{}
		if n.Kind == yaml.MappingNode {
			p.refuseBlankParams(n, known)
		}
		for _, name := range sortedKeys(fields) {
			object[name] = p.field(fields[name], name, known[name])
		}
		return object
	case reflect.Map:
		if t.Elem().Kind() == reflect.Struct {
			object := map[string]any{}
			for _, entry := range p.pairs(n, key) {
				object[entry.key.Value] = p.param(entry.value, entry.key.Value, t.Elem())
			}
			return object
		}
		if p.reference(p.pairs(n, key))["secret"] != nil {
			p.fail(n, "%s must be a map, but a secret is text; put {secret: NAME} under one of the map's keys", key)
		}
		if t == reflect.TypeFor[action.Env]() {
			return p.env(n, key)
		}
	default:
		if ref := p.upload(n); ref != nil {
			return ref
		}
	}
	return p.freeForm(n, key, false)
}

// env reads an action.Env, in which numbers and flags stay as they are written.
func (p *parser) env(n *yaml.Node, key string) any {
	value := p.freeForm(n, key, false)
	if variables, isMap := value.(map[string]any); isMap {
		for _, entry := range p.pairs(n, key) {
			switch variables[entry.key.Value].(type) {
			case bool, json.Number:
				variables[entry.key.Value] = entry.value.Value
			}
		}
	}
	return value
}

// ordered reads a map whose order matters. JSON objects have no order, so it returns a list of maps with one key each,
// as Salt does.
func (p *parser) ordered(n *yaml.Node, key string) []any {
	list := []any{}
	for _, item := range items(n) {
		for _, entry := range p.pairs(item, key) {
			list = append(list, map[string]any{entry.key.Value: p.freeForm(entry.value, entry.key.Value, false)})
		}
	}
	return list
}

// flags are the unquoted words that Salt, Ansible and cloud-init read as true or false.
var flags = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

func isFlag(n *yaml.Node) bool {
	_, isWord := flags[strings.ToLower(n.Value)]
	return isWord && (n.Style == 0 || n.ShortTag() == "!!bool")
}

// freeForm reads a value of any shape. isSecret is true if an enclosing key, such as `passwords`, marks it as a secret.
func (p *parser) freeForm(n *yaml.Node, key string, isSecret bool) any {
	switch n.Kind {
	case yaml.SequenceNode:
		list := []any{}
		for _, item := range items(n) {
			list = append(list, p.freeForm(item, key, isSecret))
		}
		return list
	case yaml.MappingNode:
		entries := p.pairs(n, key)
		if ref := p.reference(entries); ref != nil {
			return ref
		}
		object := map[string]any{}
		for _, entry := range entries {
			inner := entry.key.Value
			if p.holdsSecret(inner) {
				p.refuseSecret(entry.key, inner)
			}
			object[inner] = p.freeForm(entry.value, inner, isSecret || marksSecrets(key, len(entries), entry))
		}
		return object
	default:
	}
	switch tag := n.ShortTag(); {
	case tag == "!!null":
		return nil
	case isFlag(n):
		return flags[strings.ToLower(n.Value)]
	case n.Value != "" && (isSecret || isPasswordKey(key) || isPasswordsKey(key) || p.holdsSecret(n.Value)):
		p.refuseSecret(n, key)
	case p.templates[n] != nil:
		return p.template(n, key, nil)
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(n.Value)):
		return json.Number(n.Value)
	}
	return n.Value
}
