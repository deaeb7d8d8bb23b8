package help

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
)

// Key is one key under `with`. The name of a key within another is a path, such as disks.size.
type Key struct {
	Name    string `json:"name"`
	Takes   string `json:"takes"`
	Default string `json:"default,omitempty"`
	Meaning string `json:"meaning,omitempty"`
}

// Keys lists the keys of a parameter struct, with the values in defaults. A value that is not a struct has no keys.
func Keys(defaults reflect.Value, texts Texts) []Key {
	if defaults.Kind() != reflect.Struct {
		return []Key{}
	}
	return appendKeys([]Key{}, "", defaults, texts, map[reflect.Type]string{})
}

// appendKeys adds the keys of a struct. If a key holds another struct, the keys of that struct follow. listed records the
// key under which each struct was listed, so that no struct is listed twice.
func appendKeys(keys []Key, prefix string, defaults reflect.Value, texts Texts, listed map[reflect.Type]string) []Key {
	for _, field := range Keyed(defaults.Type()) {
		key, value := Key{Name: prefix + KeyOf(field)}, defaults.FieldByIndex(field.Index)
		var inner reflect.Type
		key.Takes, inner = kindOf(field.Type)
		key.Meaning = texts(key.Name, defaults.Type(), field.Name)
		// A default of type any only marks a missing key.
		if !value.IsZero() && inner == nil && value.Kind() != reflect.Interface {
			text, _ := json.Marshal(value.Interface())
			key.Default = strings.Trim(string(text), `"`)
		}
		if listed[inner] != "" {
			key.Takes += ", as for `" + listed[inner] + "`"
		}
		keys = append(keys, key)
		if inner != nil && listed[inner] == "" {
			listed[inner] = key.Name
			if value.Type() != inner {
				value = reflect.Zero(inner)
			}
			keys = appendKeys(keys, key.Name+".", value, texts, listed)
		}
	}
	return keys
}

// Keyed returns the fields of a struct that have a JSON key.
func Keyed(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool { return KeyOf(f) == "" })
}

// KeyOf returns a field's JSON key, or "" if it has none.
func KeyOf(field reflect.StructField) string {
	if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "-" {
		return key
	}
	return ""
}

// IsText tells whether a plan writes a value of the type as text, although the type is not a string.
func IsText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// kindOf describes a Go type for a plan's author, as in "list of text". If the type is or holds a struct, kindOf also
// returns that struct.
func kindOf(t reflect.Type) (takes string, inner reflect.Type) {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[action.Duration]() || t == reflect.TypeFor[action.Size]():
		return strings.ToLower(t.Name()), nil
	case IsText(t) || kind == reflect.String:
		return "text", nil
	case kind == reflect.Interface:
		return "any", nil
	case t == reflect.TypeFor[json.RawMessage]():
		return "map", nil
	case kind == reflect.Bool:
		return "true or false", nil
	case kind == reflect.Struct:
		return "map", t
	case kind == reflect.Pointer:
		return kindOf(t.Elem())
	case kind == reflect.Slice:
		takes, inner = kindOf(t.Elem())
		return "list of " + takes, inner
	case kind == reflect.Map:
		if _, inner = kindOf(t.Elem()); inner != nil {
			return "maps by name", inner
		}
		return "map", nil
	}
	return "number", nil
}
