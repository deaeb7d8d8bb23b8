package plan

import (
	"encoding"
	"encoding/json"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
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
		p.pairs(n, key)
	default:
	}
	return p.freeForm(n, key)
}

// passwordKey matches the keys under which a literal is taken for a secret.
var passwordKey = regexp.MustCompile(`(?i)(^|[_-])(pass|passwd|password|passphrase|secret|token|(api|private|secret)_?key)$`)

func (p *parser) freeForm(n *yaml.Node, key string) any {
	switch n.Kind {
	case yaml.SequenceNode:
		list := []any{}
		for _, item := range items(n) {
			list = append(list, p.freeForm(item, key))
		}
		return list
	case yaml.MappingNode:
		entries := p.pairs(n, key)
		if ref := p.reference(entries); ref != nil {
			return ref
		}
		object := map[string]any{}
		for _, entry := range entries {
			object[entry.key.Value] = p.freeForm(entry.value, entry.key.Value)
		}
		return object
	default:
	}
	switch tag := n.ShortTag(); {
	case tag == "!!null":
		return nil
	case tag == "!!bool":
		value, _ := strconv.ParseBool(n.Value)
		return value
	case n.Value != "" && passwordKey.MatchString(key):
		p.fail(n, `%s: a plan may not hold a secret; write {secret: NAME} or {model: "NODE:path:to:key"}`, key)
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(n.Value)):
		return json.Number(n.Value)
	}
	return n.Value
}

// reference returns the entries as a reference to a secret, or nil if they are not one.
func (p *parser) reference(entries []pair) map[string]any {
	if len(entries) != 1 || entries[0].value.Kind != yaml.ScalarNode {
		return nil
	}
	value := entries[0].value
	object := map[string]any{entries[0].key.Value: value.Value}
	ref, ok := action.AsReference(object)
	switch node, path, _ := strings.Cut(ref.Model, ":"); {
	case !ok:
		return nil
	case ref.Secret != "" && !filepath.IsLocal(ref.Secret):
		p.fail(value, "secret must name a file within the service's secrets directory")
	case ref.Model != "" && (node == "" || path == ""):
		p.fail(value, `model must be "NODE:path:to:key"`)
	}
	p.plan.UsesModel = p.plan.UsesModel || ref.Model != ""
	return object
}
