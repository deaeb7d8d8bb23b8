package view

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
)

// This file has the parts of a summary that only a check (--check) has.

const (
	// shownNames is how many targets a group names.
	shownNames = 6
	// shownGroups is how many groups a list has for each stage. The limit is for each stage, so that a large stage
	// cannot push a later stage out of the list.
	shownGroups = 12
)

func isUnchecked(result api.Result) bool { return result.Reason == api.ReasonUnchecked }

// passed returns how many of a stage's targets have succeeded, not counting those that are unchecked.
func passed(s api.Stage) int { return s.Succeeded - s.Unchecked }

// stageStatus returns a stage's status for a table. A stage that a check could not judge in full has not succeeded.
func stageStatus(s api.Stage) api.Status {
	if s.Status == api.Succeeded && s.Unchecked > 0 {
		return api.ReasonUnchecked
	}
	return s.Status
}

// uncheckedCount returns the sentences that follow a verdict. They are empty unless the run is a check.
func uncheckedCount(report *api.Report) string {
	if !report.Check {
		return ""
	}
	// A rollback runs only after a failure, so a check that passes says nothing about it.
	rollback := when(slices.ContainsFunc(report.Stages, func(s api.Stage) bool {
		return s.Part == api.PartRollback && s.Succeeded+s.Failed == 0
	}), " Rollback stages were not checked.")
	switch {
	case report.Unchecked > 0:
		return fmt.Sprintf(" %s unchecked, so a real run may still fail.%s", plural(report.Unchecked, "step"), rollback)
	case rollback == "" && report.Status == api.Succeeded:
		return " Nothing is unchecked."
	}
	return rollback
}

// wouldChange returns an entry for each set of changes that a stage would make, with the targets that would get them.
func wouldChange(report *api.Report) []string {
	return grouped(report, func(t api.Target) []string {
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
	case participle.MatchString(key):
		return "would be " + key + when(text != "true", ": "+text)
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

// unchecked returns an entry for each cause that kept a stage from being judged, with the targets that it applies to.
func unchecked(report *api.Report) []string {
	return grouped(report, func(t api.Target) []string {
		if !isUnchecked(t.Result) {
			return nil
		}
		// What follows the cause describes one target as it is today, and would give each target an entry of its own.
		if why, _, found := strings.Cut(t.Message, "; today: "); found && !strings.Contains(t.Message, "; today: would fail") {
			return []string{why}
		}
		return []string{t.Message}
	})
}

// grouped returns an entry for each group of a stage's targets for which describe returns the same lines. Where the
// lines name the target itself or its parent, a group says NAME, or PARENT if its targets' parents differ. Targets with no
// lines are left out.
func grouped(report *api.Report, describe func(api.Target) []string) (entries []string) {
	type group struct {
		text, parent  string // of the first target
		parentsDiffer bool
		names         []string
	}
	for _, s := range report.Stages {
		if isBlock(s) { // its inner stages have the details
			continue
		}
		var order []string
		groups := map[string]*group{}
		for _, t := range s.Targets {
			text := strings.Join(describe(t), "\n    ")
			if text == "" {
				continue
			}
			short, _, _ := strings.Cut(t.Name, ".")
			key := replaceWord(replaceWord(replaceWord(text, t.Parent, "PARENT"), t.Name, "NAME"), short, "NAME")
			if groups[key] == nil {
				order, groups[key] = append(order, key), &group{text: text, parent: t.Parent}
			}
			g := groups[key]
			g.names = append(g.names, t.Name)
			g.parentsDiffer = g.parentsDiffer || t.Parent != g.parent
		}
		var rest []string
		for i, key := range order {
			g := groups[key]
			if i >= shownGroups {
				rest = append(rest, g.names...)
				continue
			}
			if len(g.names) > 1 {
				g.text = key
			}
			if len(g.names) > 1 && !g.parentsDiffer && g.parent != "" {
				g.text = replaceWord(key, "PARENT", g.parent)
			}
			entries = append(entries, brief.Join(g.names, shownNames)+" in "+stagePath(s)+":\n    "+g.text)
		}
		if len(rest) > 0 {
			entries = append(entries, brief.Join(rest, shownNames)+" in "+stagePath(s)+":\n    others; --json has all")
		}
	}
	return entries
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

// wouldFail returns an entry for each failure of a check, with the targets that share it.
func wouldFail(report *api.Report) []string {
	return grouped(report, func(t api.Target) []string {
		if t.Status != api.Failed {
			return nil
		}
		return []string{cause(t.Result)}
	})
}

// resultLists returns the headings and entries that say what a real run would do, or what a run failed to do.
func resultLists(report *api.Report, failed []string) []resultList {
	if !report.Check {
		return []resultList{{"Failed:", shortened(failed)}}
	}
	return []resultList{
		{"Would change:", wouldChange(report)}, {"Unchecked:", unchecked(report)}, {"Would fail:", wouldFail(report)},
	}
}

type resultList struct {
	heading string
	entries []string
}
