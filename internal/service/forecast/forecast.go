// Package forecast sums up the report of a check (--check): what a real run would change, and what the check could not
// judge. The terminal and the dashboard both show this summary. The report must be a full one, with every target.
package forecast

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// maxNames is how many targets a group names.
	maxNames = 6
	// maxGroups is how many groups a list has for each stage. The limit is for each stage, so that a large stage
	// cannot push a later stage out of the list.
	maxGroups = 12
)

// Group is the targets of one stage of which a check says the same.
type Group struct {
	// Stage is the stage's name. For an inner stage it includes the block's name, as in "roll/drain".
	Stage   string    `json:"stage"`
	Targets api.Names `json:"targets"`
	// Lines is nil in a stage's last group, if that group holds the targets of all the groups that were too many to list.
	Lines []string `json:"lines,omitempty"`
}

// Caveat returns the sentences that say how much a check's verdict is worth. They are empty unless the run is a check.
func Caveat(report *api.Report) string {
	if !report.Check {
		return ""
	}
	var sentences []string
	if report.Unchecked > 0 {
		sentences = append(sentences, english.Plural(report.Unchecked, "step", "")+" unchecked, so a real run may still fail.")
	}
	// A rollback runs only after a failure, so a check that passes says nothing about it.
	if slices.ContainsFunc(report.Stages, func(s api.Stage) bool {
		return s.Part == api.PartRollback && s.Succeeded+s.Failed == 0
	}) {
		sentences = append(sentences, "Rollback stages were not checked.")
	}
	if sentences == nil && report.Status == api.Succeeded {
		return "Nothing is unchecked."
	}
	return strings.Join(sentences, " ")
}

// Changes returns a group for each set of changes that a stage would make, with the targets that would get them.
func Changes(report *api.Report) []Group {
	return Groups(report, func(t api.Target) []string {
		if !report.Check || !t.Changed || t.Status != api.Succeeded {
			return nil
		}
		var lines []string
		for _, key := range slices.Sorted(maps.Keys(t.Changes)) {
			if key != t.Reason { // k8s.apply repeats its reason among the changes
				lines = append(lines, describeChange(key, t.Changes[key]))
			}
		}
		if lines == nil {
			return []string{"the details were too large to keep"}
		}
		return lines
	})
}

// participle matches a word such as "removed", with which an action reports a change as done.
var participle = regexp.MustCompile(`^([a-z]{3,}ed|written)$`)

// describeChange words a change as something that has not happened: "domain: would be removed".
func describeChange(key string, value any) string {
	text := describeValue(value)
	switch {
	case participle.MatchString(key) && text == "true":
		return "would be " + key
	case participle.MatchString(key):
		return "would be " + key + ": " + text
	case participle.MatchString(text):
		return key + ": would be " + text
	}
	return key + ": " + text
}

func describeValue(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = describeValue(item)
		}
		return strings.Join(items, ", ")
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // cannot fail, because the value was decoded from JSON
	return strings.TrimSpace(text.String())
}

// Unchecked returns a group for each cause that kept a stage from being judged, with the targets that it applies to.
func Unchecked(report *api.Report) []Group {
	return Groups(report, func(t api.Target) []string {
		if t.Reason != api.ReasonUnchecked {
			return nil
		}
		// What follows the cause describes one target as it is today, and would give each target an entry of its own.
		if why, _, found := strings.Cut(t.Message, "; today: "); found && !strings.Contains(t.Message, "; today: would fail") {
			return []string{why}
		}
		return []string{t.Message}
	})
}

// Groups returns each group of a stage's targets for which describe returns the same lines. Where the lines name the
// target itself or its parent, a group says NAME, or PARENT if its targets' parents differ. Targets with no lines are left
// out.
func Groups(report *api.Report, describe func(api.Target) []string) (groups []Group) {
	for _, s := range report.Stages {
		if len(s.Stages) == 0 { // a block's inner stages have the details
			groups = append(groups, groupsOf(s, describe)...)
		}
	}
	return groups
}

func groupsOf(s api.Stage, describe func(api.Target) []string) (groups []Group) {
	const separator = "\x00"
	var order []string
	members := map[string][]api.Target{}
	for _, t := range s.Targets {
		text := strings.Join(describe(t), separator)
		if text == "" {
			continue
		}
		short, _, _ := strings.Cut(t.Name, ".")
		key := replaceWord(replaceWord(replaceWord(text, t.Parent, "PARENT"), t.Name, "NAME"), short, "NAME")
		if members[key] == nil {
			order = append(order, key)
		}
		members[key] = append(members[key], t)
	}
	path := strings.TrimPrefix(s.Block+"/"+s.Name, "/")
	var rest []api.Target
	for i, key := range order {
		targets, first := members[key], members[key][0]
		otherParent := func(t api.Target) bool { return t.Parent != first.Parent }
		switch {
		case i >= maxGroups:
			rest = append(rest, targets...)
		case len(targets) == 1:
			groups = append(groups, Group{path, names(targets), describe(first)})
		case first.Parent != "" && !slices.ContainsFunc(targets, otherParent):
			text := replaceWord(key, "PARENT", first.Parent)
			groups = append(groups, Group{path, names(targets), strings.Split(text, separator)})
		default:
			groups = append(groups, Group{path, names(targets), strings.Split(key, separator)})
		}
	}
	if len(rest) > 0 {
		groups = append(groups, Group{Stage: path, Targets: names(rest)})
	}
	return groups
}

func names(targets []api.Target) api.Names {
	list := api.Names{Count: len(targets)}
	for _, t := range targets[:min(len(targets), maxNames)] {
		list.First = append(list.First, t.Name)
	}
	return list
}

// replaceWord replaces a name in text, wherever that name is not part of a longer word.
func replaceWord(text, name, with string) string {
	isWord := func(c byte) bool {
		return c == '-' || c == '_' || unicode.IsLetter(rune(c)) || unicode.IsDigit(rune(c))
	}
	var out strings.Builder
	done := 0
	for from := 0; name != ""; {
		i := strings.Index(text[from:], name)
		if i < 0 {
			break
		}
		start := from + i
		from = start + len(name)
		if (start == 0 || !isWord(text[start-1])) && (from == len(text) || !isWord(text[from])) {
			out.WriteString(text[done:start] + with)
			done = from
		}
	}
	return out.String() + text[done:]
}
