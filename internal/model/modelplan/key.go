package modelplan

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

// key is one parameter of a node, such as maas:region:machines. The parameter may be absent.
//
// Reading a key as the wrong type adds an error to errs and returns a zero or fallback value. So a caller can read many
// keys, and check for errors once at the end. The errors never quote the value, which may be a password.
type key struct {
	node  string
	path  []string
	value any
	errs  *errorList
}

func rootKey(node *reclass.Node, errs *errorList) key {
	return key{node: node.Name, value: node.Parameters, errs: errs}
}

// at returns the key at a path below k. The result is absent if the path leads through a value that is not a map.
func (k key) at(path ...string) key {
	m, _ := k.value.(*reclass.Map)
	value, _ := m.Get(path...)
	return key{k.node, slices.Concat(k.path, path), value, k.errs}
}

func (k key) name() string { return k.path[len(k.path)-1] }

func (k key) exists() bool { return k.value != nil }

// has reports whether k is a map that contains name, even with a null value.
func (k key) has(name string) bool {
	m, _ := k.value.(*reclass.Map)
	_, found := m.Get(name)
	return found
}

func (k key) isMap() bool {
	_, ok := k.value.(*reclass.Map)
	return ok
}

// or returns fallback if k is absent and fallback exists. Otherwise it returns k.
func (k key) or(fallback key) key {
	if !k.exists() && fallback.exists() {
		return fallback
	}
	return k
}

func (k key) fail(format string, args ...any) {
	k.errs.add(fmt.Errorf("node %s: %s: %s", k.node, strings.Join(k.path, ":"), fmt.Sprintf(format, args...)))
}

// required records an error if the key is absent or an empty string. It returns k.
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

// items returns the elements of a list. A value that is not a list counts as a list with one element.
func (k key) items() (all []key) {
	list, ok := k.value.([]any)
	if !ok && k.exists() {
		return []key{k}
	}
	for i, value := range list {
		all = append(all, key{k.node, append(slices.Clip(k.path), strconv.Itoa(i)), value, k.errs})
	}
	return all
}

func (k key) text() string {
	text, ok := k.value.(string)
	if !ok && k.exists() {
		k.fail("must be text; quote it, since YAML 1.1 reads values such as 52:54:00:12:34:56, 0644 and no as other types")
	}
	return text
}

func (k key) texts() (all []string) {
	for _, item := range k.items() {
		all = append(all, item.required().text())
	}
	return all
}

// number returns the key's value as a whole number, or fallback if the key is absent. It also accepts a number in a
// string, because templates often produce those.
func (k key) number(fallback int) int {
	if !k.exists() {
		return fallback
	}
	n, err := strconv.ParseFloat(fmt.Sprint(k.value), 64)
	if err != nil || n != math.Trunc(n) || n < 0 || n > math.MaxInt32 {
		k.fail("must be a whole number, 0 or more")
		return fallback
	}
	return int(n)
}

func (k key) flag(fallback bool) bool {
	if !k.exists() {
		return fallback
	}
	switch strings.ToLower(fmt.Sprint(k.value)) {
	case "true", "1":
		return true
	case "false", "0":
		return false
	}
	k.fail("must be true or false")
	return fallback
}

// reference returns {model: NODE:path:to:key} for this key. A plan uses that form to refer to a value without
// containing the value.
func (k key) reference() params {
	if slices.ContainsFunc(k.path, func(name string) bool { return strings.Contains(name, ":") }) {
		k.fail("a plan cannot refer to a key that has a colon in its name")
	}
	return params{"model": k.node + ":" + strings.Join(k.path, ":")}
}
