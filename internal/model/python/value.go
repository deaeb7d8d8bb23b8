// Package python has the values of a Python program that reads YAML: how PyYAML types them, and how str, json.dumps
// and yaml.dump print them.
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

// Time is a date, or a date and a time, as str prints it.
type Time string

// Bytes is binary data.
type Bytes string

// Keys are the keys of a dict, in order. Dicts may share them.
type Keys struct {
	list  []any
	index map[string]int // of the keys that are strings, once there are too many to scan
}

// Add appends a scalar that is not yet a key.
func (k *Keys) Add(key any) {
	const fewKeys = 8
	first := len(k.list)
	if k.list = append(k.list, key); len(k.list) <= fewKeys {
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

// Find returns the place of a key that is a string.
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

// Clone returns keys that can be added to without changing k.
func (k *Keys) Clone() *Keys { return &Keys{slices.Clip(k.list), maps.Clone(k.index)} }

// With returns the dict that has a value for each key.
func (k *Keys) With(values []any) *Dict { return &Dict{k, values} }

// Dict keeps its keys in the order in which they were set. A nil Dict is empty.
type Dict struct {
	keys   *Keys
	values []any
}

// NewDict returns an empty dict with keys of its own.
func NewDict() *Dict { return &Dict{keys: &Keys{}} }

// Clone returns a shallow copy with keys of its own.
func (d *Dict) Clone() *Dict { return &Dict{d.keys.Clone(), slices.Clone(d.values)} }

// Set gives a key a value, and returns d. The dict must have keys of its own.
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

// Get returns the value of a key that is a string.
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

// Identity is the same for scalars that are equal, such as 1, 1.0 and true. It can be the key of a Go map.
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

// Equal is the operator ==.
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
