package view

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// mostLines bounds each list of a summary. --json has all.
const mostLines = 50

// Summary prints a report that holds every target: its stages, each failure with its cause, and the verdict.
// notice, if there is one, says why the command ran nothing.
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
		changes, _ := json.Marshal(t.Changes) // they came from JSON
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

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func shortened(lines []string) []string {
	if len(lines) > mostLines {
		return append(lines[:mostLines], fmt.Sprintf("and %d more; --json has all", len(lines)-mostLines))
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

// list has a line for each work about which say has something to say.
func list(report *api.Report, say func(api.Target) string) (lines []string) {
	for _, s := range report.Stages {
		for _, t := range s.Targets {
			if text := say(t); text != "" {
				lines = append(lines, fmt.Sprintf("%s in %s: %s", t.Name, s.Name, text))
			}
		}
	}
	return lines
}

// leftAlone names each target once, though it is left out of many stages.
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

// failures lists the causes. The children that a failure took with it go beneath it, as one problem.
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
			seen[t.Name], children[root] = true, append(children[root], t.Name)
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
				line += fmt.Sprintf("\n    and so %d on it (%s): %s", len(lost), api.ReasonParentFailed, some(lost, 20))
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

// took is empty for a run that has not ended, or whose times were lost with its records.
func took(report *api.Report) string {
	known := report.Status.Final() && !report.Started.IsZero() && !report.Finished.IsZero()
	return when(known, span(report.Finished.Sub(report.Started)))
}

func verdict(report *api.Report, palette Palette) string {
	text := title(report) + ": " + palette.paint(report.Status, status(report))
	switch {
	case report.Status == api.SetAside:
		return text + ". It has no verdict, and cannot be retried."
	case !report.Status.Final():
		text += ", " + span(time.Since(report.Started)) + " after it began"
	case took(report) != "":
		text += " after " + took(report) + when(report.Simulated, " of simulated time")
	}
	if len(report.Stages) == 0 {
		return text + ". The records of its stages were lost."
	}
	return fmt.Sprintf("%s. %d of %s lost.", text, report.Lost, plural(report.Total, "target"))
}

// explanation introduces a run's message.
func explanation(status api.Status, message string) string {
	if status == api.SetAside {
		return "Set aside: " + message
	}
	return "Stopped: " + message
}
