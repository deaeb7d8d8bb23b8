// Package python reproduces how Python handles values that come from YAML: which types PyYAML gives them, and how str,
// json.dumps and yaml.dump print them. muster needs this to match the results of reclass and Ansible.
//
// A value is nil, a bool, an int64, a *big.Int, a float64, a string, a Time, Bytes, a []any or a *Dict.
package python

import (
	"iter"
	"maps"
	"math"
	"math/big"
	"slices"
)

// Time is a date or a timestamp, held as the text that Python's str prints for it.
type Time string

// Bytes is binary data.
type Bytes string

// Keys is the ordered list of a Dict's keys. Several Dicts may share one Keys.
type Keys struct {
	list  []any
	index map[string]int // the position of each string key; nil while the list is short enough to scan
}

// Add appends a key. The key must be a scalar, and must not be in the list already.
func (k *Keys) Add(key any) {
	const fewKeys = 8
	first := len(k.list)
	k.list = append(k.list, key)
	if len(k.list) <= fewKeys {
		return
	}
	if k.index == nil {
		k.index, first = make(map[string]int, cap(k.list)), 0
	}
	for i := first; i < len(k.list); i++ {
		if name, ok := k.list[i].(string); ok {
			k.index[name] = i
		}
	}
}

// Find returns the position of a string key.
func (k *Keys) Find(name string) (int, bool) {
	if k.index != nil {
		i, found := k.index[name]
		return i, found
	}
	for i, key := range k.list {
		if key == name {
			return i, true
		}
	}
	return 0, false
}

// Clone returns a copy of k. Adding keys to the copy does not change k.
func (k *Keys) Clone() *Keys { return &Keys{slices.Clip(k.list), maps.Clone(k.index)} }

// With returns a Dict that pairs the keys with values, by position. The Dict shares k.
func (k *Keys) With(values []any) *Dict { return &Dict{k, values} }

// Dict is a Python dict: a map that keeps its keys in insertion order. A nil Dict is empty.
type Dict struct {
	keys   *Keys
	values []any
}

// NewDict returns an empty Dict that has its own Keys, so Set may be called on it.
func NewDict() *Dict { return &Dict{keys: &Keys{}} }

// Clone returns a shallow copy that has its own Keys, so Set may be called on the copy.
func (d *Dict) Clone() *Dict { return &Dict{d.keys.Clone(), slices.Clone(d.values)} }

// Set sets the value of a key, and returns d. Call it only on a Dict from NewDict or Clone, because other Dicts may
// share their Keys.
func (d *Dict) Set(key, value any) *Dict {
	if name, ok := key.(string); ok {
		if i, found := d.keys.Find(name); found {
			d.values[i] = value
			return d
		}
	}
	d.keys.Add(key)
	d.values = append(d.values, value)
	return d
}

// Get returns the value of a string key.
func (d *Dict) Get(name string) (any, bool) {
	if d != nil {
		if i, found := d.keys.Find(name); found {
			return d.values[i], true
		}
	}
	return nil, false
}

// All yields the entries in order.
func (d *Dict) All() iter.Seq2[any, any] {
	return func(yield func(key, value any) bool) {
		for i := 0; d != nil && i < len(d.values); i++ {
			if !yield(d.keys.list[i], d.values[i]) {
				return
			}
		}
	}
}

// Identity returns the same value for all scalars that Python considers equal, such as 1, 1.0 and true. The result can
// be used as the key of a Go map.
func Identity(scalar any) any {
	switch v := scalar.(type) {
	case bool:
		if v {
			return int64(1)
		}
		return int64(0)
	case float64:
		if v == math.Trunc(v) && math.Abs(v) < math.MaxInt64 {
			return int64(v)
		}
	case *big.Int:
		return [1]string{v.String()}
	}
	return scalar
}

// Equal compares two values as Python's == does.
func Equal(a, b any) bool {
	switch a := a.(type) {
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, Equal)
	case *Dict:
		b, ok := b.(*Dict)
		return ok && maps.EqualFunc(a.byIdentity(), b.byIdentity(), Equal)
	}
	return Identity(a) == Identity(b)
}

func (d *Dict) byIdentity() map[any]any {
	entries := map[any]any{}
	for key, value := range d.All() {
		entries[Identity(key)] = value
	}
	return entries
}
