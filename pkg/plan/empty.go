package plan

import (
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// When a plan is generated from a template, an unset variable leaves a key without a value. Treating that key as absent
// could silently remove a limit, widen a source, change a host that should be skipped, or pick another backend. So this
// file makes such keys errors.

// limitKeys are the keys of a plan or a stage that limit what may fail, or what may happen at once.
var limitKeys = []string{
	"max_fail_percentage", "max_lost_percentage", "limits", "serial", "concurrency", "barrier",
	"max_unavailable", "soak", "only_during", "approval",
}

// isEmpty tells whether a node is null, blank text, or a list or map without entries.
func isEmpty(n *yaml.Node) bool {
	return isNull(n) || (len(n.Content) == 0 && strings.TrimSpace(n.Value) == "")
}

// isBlank tells whether nothing at all follows a key, not even null or a pair of quotes.
func (r *reader) isBlank(n *yaml.Node) bool { return isNull(n) && n.Value == "" && !r.removed[n] }

func (r *reader) failEmpty(key *yaml.Node) {
	r.fail(key, "%.80s is empty; give it a value, or leave the key out", yamldoc.Key(key.Value))
}

// refuseEmptyLimits refuses an empty value for any of limitKeys. It allows `limits: []`, which is deliberate.
func (r *reader) refuseEmptyLimits(n *yaml.Node, what string) {
	for _, entry := range r.pairs(n, what) {
		key, value := entry.key.Value, entry.value
		switch {
		case r.removed[value], key == "limits" && value.Kind == yaml.SequenceNode:
		case slices.Contains(limitKeys, key) && isEmpty(value):
			r.failEmpty(entry.key)
		}
	}
}

// refuseBlank refuses a blank value under each key for which applies returns true. An explicit `null` is allowed, and means
// "not given".
func (r *reader) refuseBlank(n *yaml.Node, what string, applies func(key string) bool) {
	for _, entry := range r.pairs(n, what) {
		if r.isBlank(entry.value) && applies(entry.key.Value) {
			r.failEmpty(entry.key)
		}
	}
}

func oneOf(keys ...string) func(string) bool {
	return func(key string) bool { return slices.Contains(keys, key) }
}

// refuseBlankParams refuses a blank value for the parameters that take a single value, such as a checksum or a release.
func (r *reader) refuseBlankParams(n *yaml.Node, known map[string]reflect.StructField) {
	r.refuseBlank(n, "with", func(key string) bool {
		t := known[key].Type
		if t != nil && t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		compound := []reflect.Kind{reflect.Slice, reflect.Map, reflect.Struct, reflect.Interface}
		return t != nil && !slices.Contains(compound, t.Kind())
	})
}

// refuseEmptyKeys refuses an empty value for any key of a map, at any depth.
func (r *reader) refuseEmptyKeys(n *yaml.Node, what string) {
	for _, entry := range r.pairs(n, what) {
		switch {
		case r.removed[entry.value]:
		case isEmpty(entry.value):
			r.failEmpty(entry.key)
		case entry.value.Kind == yaml.MappingNode:
			r.refuseEmptyKeys(entry.value, what)
		}
	}
}

// refuseEmptyQuery refuses empty text in a source. It allows an empty list or map: {maas: {}} asks for every machine.
func (r *reader) refuseEmptyQuery(entries []pair) {
	for _, entry := range entries {
		switch value := entry.value; {
		case value.Kind == yaml.MappingNode && entry.key.Value != "with_vars":
			r.refuseEmptyQuery(r.pairs(value, "a source"))
		case value.Kind == yaml.ScalarNode && isEmpty(value):
			r.failEmpty(entry.key)
		}
	}
}
