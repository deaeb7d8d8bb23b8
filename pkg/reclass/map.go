package reclass

import (
	"bytes"
	"encoding/json"
	"iter"
	"strconv"
	"strings"
)

// Map is a resolved map, with its keys in the order in which they were first set. A nil Map is empty.
//
// A value is nil, a bool, an int64, a *big.Int, a float64, a string, a []any or a *Map. Dates are strings, as Python
// prints them. Values may be shared, and must not be changed.
type Map struct {
	keys   []string
	values map[string]any
}

func newMap(cells []*cell, values []any) *Map {
	m := &Map{keys: make([]string, 0, len(cells)), values: make(map[string]any, len(cells))}
	for i, c := range cells {
		// A key that kept its type is spelt as in reclass's JSON.
		key := pythonStr(c.key)
		switch k := c.key.(type) {
		case nil:
			key = "null"
		case bool:
			key = strconv.FormatBool(k)
		}
		if _, repeated := m.values[key]; !repeated {
			m.keys = append(m.keys, key)
		}
		m.values[key] = values[i]
	}
	return m
}

// All yields the entries in order.
func (m *Map) All() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for i := 0; m != nil && i < len(m.keys); i++ {
			if !yield(m.keys[i], m.values[m.keys[i]]) {
				return
			}
		}
	}
}

// Get returns the value at a path of keys and list indexes.
func (m *Map) Get(path ...string) (value any, found bool) {
	value, found = m, m != nil
	for _, key := range path {
		if !found {
			break
		}
		switch v := value.(type) {
		case *Map:
			value, found = v.values[key]
		case []any:
			i, err := strconv.Atoi(key)
			if found = err == nil && i >= 0 && i < len(v); found {
				value = v[i]
			}
		default:
			found = false
		}
	}
	if !found {
		return nil, false
	}
	return value, true
}

// MarshalJSON keeps the order of the keys. Numbers keep their types if the result is read as YAML 1.1.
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
			if data = []byte(pythonFloat(f)); !bytes.ContainsRune(data, '.') {
				data = []byte(strings.Replace(string(data), "e", ".0e", 1))
			}
		}
		out.Write(data)
	}
	return nil
}
