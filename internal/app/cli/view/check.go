package view

import (
	"strings"

	"github.com/muster-fleet/muster/internal/service/forecast"
	"github.com/muster-fleet/muster/pkg/api"
)

// This file has the parts of a summary that only a check (--check) has.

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
	caveat := forecast.Caveat(report)
	return when(caveat != "", " "+caveat)
}

func wouldChange(report *api.Report) []string { return groupEntries(forecast.Changes(report)) }

// groupEntries returns a list's entry for each group.
func groupEntries(groups []forecast.Group) (entries []string) {
	for _, g := range groups {
		lines := g.Lines
		if lines == nil {
			lines = []string{"others; --json has all"}
		}
		entries = append(entries, names(g.Targets)+" in "+g.Stage+":\n    "+strings.Join(lines, "\n    "))
	}
	return entries
}

// wouldFail returns an entry for each failure of a check, with the targets that share it.
func wouldFail(report *api.Report) []string {
	return groupEntries(forecast.Groups(report, func(t api.Target) []string {
		if t.Status != api.Failed {
			return nil
		}
		return []string{cause(t.Result)}
	}))
}

// resultLists returns the headings and entries that say what a real run would do, or what a run failed to do.
func resultLists(report *api.Report, failed []string) []resultList {
	if !report.Check {
		return []resultList{{"Failed:", shortened(failed)}}
	}
	return []resultList{
		{"Would change:", wouldChange(report)},
		{"Unchecked:", groupEntries(forecast.Unchecked(report))},
		{"Would fail:", wouldFail(report)},
	}
}

type resultList struct {
	heading string
	entries []string
}
