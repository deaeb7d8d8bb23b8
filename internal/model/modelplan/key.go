package modelplan

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

// key is a parameter of a node, which may be absent. Asking for it as the wrong type records a fault and gives the
// zero value, so that a reader goes on and checks for faults once. A fault never quotes the value.
type key struct {
	node   string
	path   []string
	value  any
	faults *faults
}

func rootKey(node *reclass.Node, f *faults) key {
	return key{node: node.Name, value: node.Parameters, faults: f}
}

// at descends through maps. Below anything else, a key is absent.
func (k key) at(path ...string) key {
	m, _ := k.value.(*reclass.Map)
	value, _ := m.Get(path...)
	return key{k.node, slices.Concat(k.path, path), value, k.faults}
}

func (k key) name() string { return k.path[len(k.path)-1] }

func (k key) exists() bool { return k.value != nil }

// has tells whether a map has a key, even one that is null.
func (k key) has(name string) bool {
	m, _ := k.value.(*reclass.Map)
	_, found := m.Get(name)
	return found
}

func (k key) isMap() bool {
	_, ok := k.value.(*reclass.Map)
	return ok
}

// or returns the key if it exists, and otherwise the fallback if that does.
func (k key) or(fallback key) key {
	if !k.exists() && fallback.exists() {
		return fallback
	}
	return k
}

func (k key) fail(format string, args ...any) {
	k.faults.add(fmt.Errorf("node %s: %s: %s", k.node, strings.Join(k.path, ":"), fmt.Sprintf(format, args...)))
}

// required records a fault if the key is absent.
func (k key) required() key {
	if !k.exists() || k.value == "" {
		k.fail("is missing")
	}
	return k
}

// entries returns the keys of a map, in order.
func (k key) entries() (all []key) {
	m, ok := k.value.(*reclass.Map)
	if !ok && k.exists() {
		k.fail("must be a map")
	}
	for name := range m.All() {
		all = append(all, k.at(name))
	}
	return all
}

// items returns the elements of a list. Any other value is a list of one.
func (k key) items() (all []key) {
	list, ok := k.value.([]any)
	if !ok && k.exists() {
		return []key{k}
	}
	for i, value := range list {
		all = append(all, key{k.node, append(slices.Clip(k.path), strconv.Itoa(i)), value, k.faults})
	}
	return all
}

func (k key) text() string {
	text, ok := k.value.(string)
	if !ok && k.exists() {
		k.fail("must be text; quote it, since YAML 1.1 reads the likes of 52:54:00:12:34:56, 0644 and no as other types")
	}
	return text
}

func (k key) texts() (all []string) {
	for _, item := range k.items() {
		all = append(all, item.required().text())
	}
	return all
}

// number returns a whole number, or otherwise if the key is absent. Templates often leave numbers as text.
func (k key) number(otherwise int) int {
	if !k.exists() {
		return otherwise
	}
	n, err := strconv.ParseFloat(fmt.Sprint(k.value), 64)
	if err != nil || n != math.Trunc(n) || n < 0 || n > math.MaxInt32 {
		k.fail("must be a whole number, 0 or more")
		return otherwise
	}
	return int(n)
}

func (k key) flag(otherwise bool) bool {
	if !k.exists() {
		return otherwise
	}
	switch strings.ToLower(fmt.Sprint(k.value)) {
	case "true", "1":
		return true
	case "false", "0":
		return false
	}
	k.fail("must be true or false")
	return otherwise
}

// reference is how a plan names the value without holding it.
func (k key) reference() params {
	if slices.ContainsFunc(k.path, func(name string) bool { return strings.Contains(name, ":") }) {
		k.fail("a plan cannot refer to a key that has a colon in its name")
	}
	return params{"model": k.node + ":" + strings.Join(k.path, ":")}
}
