package plan

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/pkg/action"
)

// params reads a `with` for an action, and returns where each key was written.
func (p *parser) params(n *yaml.Node, a action.Action) (action.Params, map[string]*yaml.Node) {
	types := fieldTypes(a.Type)
	if len(types) == 0 && len(p.pairs(n, "with")) > 0 {
		p.fail(n, "%s takes no parameters", a.Name)
		return nil, nil
	}
	fields := p.fields(n, "the parameters of "+a.Name, sortedKeys(types)...)
	params := action.Params{}
	for _, key := range sortedKeys(fields) {
		params[key], _ = json.Marshal(p.param(fields[key], key, types[key])) // param returns only plain values
	}
	return params, fields
}

func fieldTypes(t reflect.Type) map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for field := range t.Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
			types[key] = field.Type
		}
	}
	return types
}

// param turns a node into the JSON value that decodes to a t.
func (p *parser) param(n *yaml.Node, key string, t reflect.Type) any {
	if parse, ok := reflect.New(t).Interface().(encoding.TextUnmarshaler); ok {
		if err := parse.UnmarshalText([]byte(p.text(n, key))); err != nil {
			p.fail(n, "%s: %v", key, err)
		}
		return n.Value
	}
	switch t.Kind() {
	case reflect.Pointer:
		return p.param(n, key, t.Elem())
	case reflect.String:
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
		types, object := fieldTypes(t), map[string]any{}
		fields := p.fields(n, key, sortedKeys(types)...)
		for _, name := range sortedKeys(fields) {
			object[name] = p.param(fields[name], name, types[name])
		}
		return object
	case reflect.Map:
		if p.reference(p.pairs(n, key))["secret"] != nil {
			p.fail(n, "%s must be a map, and a secret is text: name the secret under one of its keys", key)
		}
	default:
	}
	return p.freeForm(n, key, false)
}

// flags are the words that Salt, Ansible and cloud-init read as true or false when they have no quotes.
var flags = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// freeForm reads a value of any shape. guarded tells that it is a secret because of a key further out.
func (p *parser) freeForm(n *yaml.Node, key string, guarded bool) any {
	switch n.Kind {
	case yaml.SequenceNode:
		list := []any{}
		for _, item := range items(n) {
			list = append(list, p.freeForm(item, key, guarded))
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
			if holdsSecret(inner) {
				p.refuseSecret(entry.key, inner)
			}
			object[inner] = p.freeForm(entry.value, inner, guarded || guardsValues(key, len(entries), entry))
		}
		return object
	default:
	}
	flag, isFlag := flags[strings.ToLower(n.Value)]
	switch tag := n.ShortTag(); {
	case tag == "!!null":
		return nil
	case isFlag && (n.Style == 0 || tag == "!!bool"):
		return flag
	case n.Value != "" && (guarded || isPasswordKey(key) || passwordsKey.MatchString(key) || holdsSecret(n.Value)):
		p.refuseSecret(n, key)
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(n.Value)):
		return json.Number(n.Value)
	}
	return n.Value
}
