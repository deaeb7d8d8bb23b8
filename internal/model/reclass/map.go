package reclass

import (
	"bytes"
	"encoding/json"
	"iter"
	"strconv"

	"github.com/muster-fleet/muster/internal/model/python"
)

// Map is a resolved map, with its keys in the order in which they were first set. A nil Map is empty.
//
// A value is nil, a bool, an int64, a *big.Int, a float64, a string, a []any or a *Map. Dates are strings, in Python's
// format. A map inside a list may have keys that are not strings; such keys appear as they do in reclass's JSON output.
type Map python.Dict

// publicValue converts a value of package python to one of the types that Map documents.
func publicValue(value any) any {
	switch v := value.(type) {
	case python.Time:
		return string(v)
	case python.Bytes:
		return string(v)
	case *python.Dict:
		return (*Map)(v)
	case []any:
		list := make([]any, len(v))
		for i, element := range v {
			list[i] = publicValue(element)
		}
		return list
	}
	return value
}

// All yields the entries in order.
func (m *Map) All() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for key, value := range (*python.Dict)(m).All() {
			if !yield(python.JSONKey(key), publicValue(value)) {
				return
			}
		}
	}
}

// Get returns the value at a path of keys and list indexes.
func (m *Map) Get(path ...string) (value any, found bool) {
	value, found = (*python.Dict)(m), m != nil
	for ; found && len(path) > 0; path = path[1:] {
		value, found = element(value, path[0])
	}
	if !found {
		return nil, false
	}
	return publicValue(value), true
}

func element(collection any, name string) (any, bool) {
	switch v := collection.(type) {
	case *python.Dict:
		if value, found := v.Get(name); found {
			return value, true
		}
		for key, value := range v.All() {
			if python.JSONKey(key) == name {
				return value, true
			}
		}
	case []any:
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(v) {
			return v[i], true
		}
	}
	return nil, false
}

// MarshalJSON writes the keys in order. A float always has a decimal point, so it stays a float if the JSON is read as
// YAML 1.1.
func (m *Map) MarshalJSON() ([]byte, error) {
	var out bytes.Buffer
	err := writeJSON(&out, m)
	return out.Bytes(), err
}

func writeJSON(out *bytes.Buffer, value any) error {
	separator := ""
	switch v := value.(type) {
	case *Map:
		out.WriteByte('{')
		for key, element := range v.All() {
			name, _ := json.Marshal(key)
			out.WriteString(separator + string(name) + ":")
			if err := writeJSON(out, element); err != nil {
				return err
			}
			separator = ","
		}
		out.WriteByte('}')
	case []any:
		out.WriteByte('[')
		for _, element := range v {
			out.WriteString(separator)
			if err := writeJSON(out, element); err != nil {
				return err
			}
			separator = ","
		}
		out.WriteByte(']')
	default:
		data, err := json.Marshal(v)
		if err != nil {
			return err
		}
		if f, ok := v.(float64); ok {
			data = []byte(python.YAMLFloat(f))
		}
		out.Write(data)
	}
	return nil
}
