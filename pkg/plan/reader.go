package plan

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// reader takes values out of YAML nodes. After a mistake it records an error and continues with a zero value, so that
// the user sees several mistakes at once.
type reader struct {
	file    string
	origin  map[*yaml.Node]string // for each node that came from an override, its "--set KEY"
	removed map[*yaml.Node]bool   // the null nodes that came from --set KEY=null, which removes a key
	// filled holds the nodes that come from variables. templates holds the texts that have any other path.
	filled    map[*yaml.Node]filledIn
	templates map[*yaml.Node][]part
	inVars    bool   // true while a variable's value is checked
	about     string // a prefix for messages, such as the name of a source's target
	errs      []error
	// failures counts every error. errs leaves out repeats, such as a mistake in an anchor that is used twice.
	failures int
	visits   int             // map keys read so far; see maxVisits
	secrets  map[string]bool // a cache for holdsSecret, since aliases and ranges repeat texts
}

// givingUp is the panic value that stops the reader early: after too many errors, or when the plan is too large.
type givingUp struct{}

func catchGivingUp() {
	if cause := recover(); cause != nil && cause != (givingUp{}) {
		panic(cause)
	}
}

// errorAt returns a message that points to the node's line, or to the override that the node came from.
func (r *reader) errorAt(n *yaml.Node, format string, args ...any) *Error {
	mistake := &Error{File: r.file, Line: n.Line, Message: printable.Line(r.about) + bounded(fmt.Sprintf(format, args...))}
	if from := r.filled[n].path; from != "" {
		mistake.Message += fmt.Sprintf(" (the value comes from %.80s)", from)
	}
	if origin, ok := r.origin[n]; ok {
		mistake.File, mistake.Line = origin, 0
	}
	return mistake
}

func (r *reader) fail(n *yaml.Node, format string, args ...any) {
	r.report(r.errorAt(n, format, args...))
}

func (r *reader) report(mistake *Error) {
	if !slices.ContainsFunc(r.errs, func(e error) bool { return e.Error() == mistake.Error() }) {
		r.errs = append(r.errs, mistake)
	}
	r.failures++
	if r.failures == maxErrors {
		panic(givingUp{})
	}
}

// bounded shortens a message to one line of 1,000 characters, since a message may quote any part of the input.
func bounded(message string) string { return printable.Line(fmt.Sprintf("%.1000s", message)) }

func (r *reader) giveUp(n *yaml.Node, format string, args ...any) {
	r.fail(n, format, args...)
	panic(givingUp{})
}

func (r *reader) failed() bool { return r.failures > 0 }

func isNull(n *yaml.Node) bool { return n == nil || n.ShortTag() == "!!null" }

type pair struct{ key, value *yaml.Node }

// pairs returns a map's entries in order, followed by those that `<<` merges in.
func (r *reader) pairs(n *yaml.Node, what string) []pair {
	if isNull(n) {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		r.fail(n, "%s must be a map of keys and values", what)
		return nil
	}
	firstLines := map[string]int{}
	entries, _ := yamldoc.MapReader[string]{ // the functions below report errors through r, and return none
		Order: yamldoc.OwnFirst,
		Name: func(key, _ *yaml.Node) (name string, keep bool, _ error) {
			key = yamldoc.Unalias(key)
			switch first, repeated := firstLines[key.Value]; {
			case key.Kind != yaml.ScalarNode:
				r.fail(key, "a key of %s must be a word; a value that starts with { or [ needs quotes", what)
			case key.Value == templateKey:
				r.fail(key, "the key %s is reserved for muster", templateKey)
			case repeated:
				r.fail(key, "%.80q is given twice, first on line %d", yamldoc.Key(key.Value), first)
			default:
				firstLines[key.Value] = key.Line
				return key.Value, true, nil
			}
			return "", false, nil
		},
		Merged: func(m yamldoc.Merge) (merged []yamldoc.Entry[string], _ error) {
			if isNull(m.Value) {
				return nil, nil
			}
			r.refuseVariable(yamldoc.Unalias(m.Value), "the value of <<")
			r.refuseVariable(yamldoc.Unalias(m.Source), "the value of <<")
			for _, p := range r.pairs(yamldoc.Unalias(m.Source), "the value of <<") {
				merged = append(merged, yamldoc.Entry[string]{Name: p.key.Value, Key: p.key, Value: p.value})
			}
			return merged, nil
		},
		Count: func(own, merged int) error {
			r.visit(n, own+merged)
			return nil
		},
	}.Entries(n)
	pairs := slices.Grow([]pair(nil), len(entries))
	for _, entry := range entries {
		pairs = append(pairs, pair{yamldoc.Unalias(entry.Key), yamldoc.Unalias(entry.Value)})
	}
	return pairs
}

// visit counts keys that have been read, and gives up after maxVisits.
func (r *reader) visit(n *yaml.Node, keys int) {
	r.visits += keys
	if r.visits > maxVisits {
		r.giveUp(n, "too many merges or overrides for maps this large")
	}
}

// fields returns a map's values by key, leaving out null values. Any key that is not in keys is an error.
func (r *reader) fields(n *yaml.Node, what string, keys ...string) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	for _, p := range r.pairs(n, what) {
		if !slices.Contains(keys, p.key.Value) {
			r.fail(p.key, "unknown key %.80q in %s%s", yamldoc.Key(p.key.Value), what, suggest.Nearest(p.key.Value, keys))
		} else if !isNull(p.value) {
			fields[p.key.Value] = p.value
		}
	}
	return fields
}

// items returns a list's entries. A single value is a list of one.
func items(n *yaml.Node) []*yaml.Node {
	if isNull(n) {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		return []*yaml.Node{n}
	}
	list := make([]*yaml.Node, len(n.Content))
	for i, item := range n.Content {
		list[i] = yamldoc.Unalias(item)
	}
	return list
}

// text returns a value as it was typed, so that 22.10 stays 22.10 and 007 stays 007.
func (r *reader) text(n *yaml.Node, what string) string {
	if isNull(n) {
		return ""
	}
	if n.Kind != yaml.ScalarNode {
		r.fail(n, "%s must be a single value, not a list or a map", what)
	}
	if parts := r.templates[n]; parts != nil {
		i := slices.IndexFunc(parts, func(p part) bool { return p.Path != "" })
		r.giveUp(n, "%s cannot use %.80s. Only variables can stand outside `with`, `when` and `unless`", what, parts[i].Path)
	}
	return n.Value
}

func (r *reader) token(n *yaml.Node, what string) string {
	text := r.text(n, what)
	if n != nil {
		if err := api.CheckToken(text); err != nil {
			r.fail(n, "%s: %v", what, err)
		}
	}
	return text
}

func (r *reader) flag(n *yaml.Node, what string) bool {
	switch strings.ToLower(r.text(n, what)) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off", "":
	default:
		r.fail(n, "%s must be true or false, not %.40q", what, n.Value)
	}
	return false
}

func (r *reader) count(n *yaml.Node, what string, minimum int) int {
	if n == nil {
		return 0
	}
	value, err := strconv.ParseInt(strings.TrimSuffix(r.text(n, what), ".0"), 10, 32)
	if err != nil || int(value) < minimum {
		r.fail(n, "%s must be a whole number, %d or more, not %.40q", what, minimum, n.Value)
	}
	return int(value)
}

func (r *reader) percent(n *yaml.Node, what string) Percent {
	if n == nil {
		return ""
	}
	p, ok := parsePercent(r.text(n, what))
	if !ok {
		r.fail(n, "%s must be a number from 0 to 100, such as 25 or \"12.5%%\", not %.40q", what, n.Value)
	}
	return p
}

func (r *reader) duration(n *yaml.Node, what string, minimum time.Duration) time.Duration {
	if n == nil {
		return 0
	}
	var parsed action.Duration
	err := parsed.UnmarshalText([]byte(r.text(n, what)))
	d := time.Duration(parsed)
	switch {
	case err != nil:
		r.fail(n, "%s %v", what, err)
	case d < minimum || d > maxDuration:
		r.fail(n, "%s must be at least %s and at most a year", what, minimum)
	}
	return d
}

func (r *reader) labels(n *yaml.Node, what string) map[string]string {
	if n == nil {
		return nil
	}
	labels := map[string]string{}
	for _, p := range r.pairs(n, what) {
		label := p.key.Value
		if r.isBlank(p.value) {
			r.failEmpty(p.key)
		}
		value := r.text(p.value, "label "+yamldoc.Key(label))
		labels[label] = value
		if r.holdsSecret(label + ": " + value) {
			r.fail(p.value, "label %.80s: a plan may not hold a secret", yamldoc.Key(label))
		}
	}
	return labels
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
