package view

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxListLines is the maximum length of each list in a summary. The output of --json is never shortened.
const maxListLines = 50

// Summary prints a run's stages, each failure with its cause, and the verdict. The report must be a full one, with every
// target. notice explains why the command ran nothing, or is empty.
func Summary(w io.Writer, report *api.Report, notice string, palette Palette) {
	report = safe(report)
	rows := [][]string{{"STAGE", "ACTION", "STATUS", "TOTAL", "SUCCEEDED", "FAILED", "SKIPPED", "IGNORED"}}
	for _, s := range report.Stages {
		rows = append(rows, []string{
			s.Name, s.Action, palette.paint(s.Status, string(s.Status)),
			number(s.Total), number(s.Succeeded), number(s.Failed), number(s.Skipped), number(s.Ignored),
		})
	}
	if len(report.Stages) > 0 {
		printLines(w, table(rows)...)
	}

	section(w, "Succeeded after a retry:", list(report, func(t api.Target) string {
		return when(t.Status == api.Succeeded && t.Attempts > 1, plural(t.Attempts, "try"))
	}))
	section(w, "Left alone:", list(report, leftAlone()))
	section(w, "Would change:", list(report, func(t api.Target) string {
		changes, _ := json.Marshal(t.Changes) // cannot fail, because the changes were decoded from JSON
		return when(report.Check && t.Changed, string(changes))
	}))
	section(w, "Would wait:", list(report, func(t api.Target) string {
		return when(report.Check && strings.HasPrefix(t.Message, "would wait"), strings.TrimPrefix(t.Message, "would wait: "))
	}))
	section(w, "Waiting:", list(report, func(t api.Target) string { return when(!t.Status.Final(), t.Message) }))
	section(w, "Failed:", failures(report))

	if len(report.Stages) > 0 {
		printLines(w, "")
	}
	printLines(w, fold(verdict(report, palette), "  ", widthOf(w)))
	if report.Message != "" {
		printLines(w, fold(explanation(report.Status, report.Message), "  ", widthOf(w)))
	}
	if notice != "" {
		printLines(w, "", palette.paint(api.Degraded, fold(safe(notice), "", widthOf(w))))
	}
}

// shortened cuts a list down to maxListLines, and then adds a line that counts the rest.
func shortened(lines []string) []string {
	if len(lines) > maxListLines {
		return append(lines[:maxListLines], brief.More(len(lines)-maxListLines)+"; --json has all")
	}
	return lines
}

func section(w io.Writer, heading string, lines []string) {
	if len(lines) > 0 {
		printLines(w, "", heading)
		for line := range strings.SplitSeq("  "+strings.Join(shortened(lines), "\n  "), "\n") {
			printLines(w, fold(line, "    ", widthOf(w)))
		}
	}
}

// list returns a line for each target in each stage, unless describe returns "" for that target.
func list(report *api.Report, describe func(api.Target) string) (lines []string) {
	for _, s := range report.Stages {
		for _, t := range s.Targets {
			if text := describe(t); text != "" {
				lines = append(lines, fmt.Sprintf("%s in %s: %s", t.Name, s.Name, text))
			}
		}
	}
	return lines
}

// leftAlone returns a function for list that describes the targets that were left out because they were already deployed.
// It describes each target only once, although such a target is left out of many stages.
func leftAlone() func(api.Target) string {
	named := map[string]bool{}
	return func(t api.Target) string {
		if t.Reason != api.ReasonAlreadyDeployed || named[t.Name] {
			return ""
		}
		named[t.Name] = true
		return cause(t.Result)
	}
}

// failures returns an entry for each target that failed in its own right. Targets that failed only because their parent did
// are listed in the entry of the ancestor that caused it, so that a dead hypervisor and its VMs read as one problem.
func failures(report *api.Report) (lines []string) {
	parents, children, seen := map[string]string{}, map[string][]string{}, map[string]bool{}
	failedItself := map[string]bool{}
	for _, s := range report.Stages {
		for _, t := range s.Targets {
			parents[t.Name] = t.Parent
			if t.Status == api.Failed && t.Reason != api.ReasonParentFailed && !s.IgnoreErrors {
				failedItself[t.Name] = true
			}
		}
	}
	for _, s := range report.Stages {
		for _, t := range s.Targets {
			if t.Reason != api.ReasonParentFailed || seen[t.Name] {
				continue
			}
			root := t.Parent
			for !failedItself[root] && parents[root] != "" {
				root = parents[root]
			}
			seen[t.Name] = true
			children[root] = append(children[root], t.Name)
		}
	}
	for _, s := range report.Stages {
		for _, t := range s.Targets {
			if t.Status != api.Failed || t.Reason == api.ReasonParentFailed {
				continue
			}
			line := t.Name + " in " + s.Name + when(t.Attempts > 1, fmt.Sprintf(", after %d tries", t.Attempts))
			line += when(s.IgnoreErrors, ", which loses nobody") + ": " + cause(t.Result)
			if lost := children[t.Name]; len(lost) > 0 && !s.IgnoreErrors {
				line += fmt.Sprintf("\n    and so %d on it (%s): %s", len(lost), api.ReasonParentFailed, brief.Join(lost, 20))
				delete(children, t.Name)
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func title(report *api.Report) string {
	kind := "Run " + report.Run
	if report.Simulated {
		kind = "Simulated run"
	}
	return kind + when(report.Name != "", " of "+report.Name) + when(report.Check, " (check only)") +
		when(report.RetryOf != "", ", a retry of "+report.RetryOf)
}

func status(report *api.Report) string {
	if report.Interrupted {
		return "interrupted"
	}
	return string(report.Status)
}

// took returns how long a run took. It returns "" if the run has not ended, or if its times were lost with its records.
func took(report *api.Report) string {
	known := report.Status.Final() && !report.Started.IsZero() && !report.Finished.IsZero()
	return when(known, roundedDuration(report.Finished.Sub(report.Started)))
}

// verdict returns the sentences that say how a run ended, or how it stands.
func verdict(report *api.Report, palette Palette) string {
	text := title(report) + ": " + palette.paint(report.Status, status(report))
	switch {
	case report.Status == api.SetAside:
		return text + ". It has no verdict, and cannot be retried."
	case !report.Status.Final():
		text += ", " + roundedDuration(time.Since(report.Started)) + " after it began"
	case took(report) != "":
		text += " after " + took(report) + when(report.Simulated, " of simulated time")
	}
	if len(report.Stages) == 0 {
		return text + ". The records of its stages were lost."
	}
	return fmt.Sprintf("%s. %d of %s lost.", text, report.Lost, plural(report.Total, "target"))
}

// explanation returns the message that says why a run was stopped or set aside, with a matching prefix.
func explanation(status api.Status, message string) string {
	if status == api.SetAside {
		return "Set aside: " + message
	}
	return "Stopped: " + message
}
