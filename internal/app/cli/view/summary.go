package view

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxListLines is the maximum length of each list in a summary. The output of --json is never shortened.
const maxListLines = 50

// Summary prints the targets that a run left out of service, its stages, each failure with its cause, and the verdict. The
// report must have every target's row, unless Progress.AllWentPlainly is true. notice explains why the command ran nothing,
// or is empty.
func Summary(w io.Writer, report *api.Report, notice string, palette Palette) {
	report = safe(report)
	setbacks := findSetbacks(report)
	if down := setbacks.outOfService; len(down) > 0 {
		printLines(w, palette.paint(api.Failed, outOfServiceHeading(len(down))))
		printIndented(w, down) // this list is never shortened
		if advice, command := restoreAdvice(report); command != "" {
			printLines(w, advice, "  "+command)
		}
		printLines(w, "")
	}
	rows := [][]string{{"STAGE", "ACTION", "STATUS", "TOTAL", "SUCCEEDED", "UNCHECKED", "FAILED", "SKIPPED", "IGNORED"}}
	for _, s := range report.Stages {
		if isInner(s) { // the other counts would include the targets that never came to the stage
			rows = append(rows, []string{
				"  " + s.Name, s.Action, partNote(s.Part), "", number(passed(s)), number(s.Unchecked), number(s.Failed),
			})
			continue
		}
		rows = append(rows, []string{
			s.Name, actionOf(s), palette.paint(stageStatus(s), string(stageStatus(s))),
			number(s.Total), number(passed(s)), number(s.Unchecked), number(s.Failed), number(s.Skipped), number(s.Ignored),
		})
	}
	if column := slices.Index(rows[0], "UNCHECKED"); !report.Check {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], column, column+1)
		}
	}
	if len(report.Stages) > 0 {
		printLines(w, table(rows)...)
	}
	for _, rollout := range rollouts(report) {
		printLines(w, "", rollout.heading)
		printIndented(w, rollout.lines)
	}

	section(w, "Succeeded after a retry:", list(report, retried()))
	section(w, "Left alone:", list(report, leftAlone()))
	section(w, "Waiting:", list(report, func(_ api.Stage, t api.Target) string { return when(!t.Status.Final(), t.Message) }))
	for _, l := range resultLists(report, setbacks.failed) {
		wholeSection(w, l.heading, l.entries)
	}
	section(w, "Stopped partway:", list(report, func(s api.Stage, t api.Target) string {
		return when(t.Reason == api.ReasonRunStopped && t.Changed && !isBlock(s), t.Message)
	}))
	section(w, "Stopped, and rolled back:", setbacks.rolledBack)
	section(w, "Got no slot:", setbacks.noSlot)
	section(w, "A real run would wait for approval:", wouldAsk(report))
	printApprovals(w, report.Approvals)

	if len(report.Stages) > 0 {
		printLines(w, "")
	}
	if origin := origin(report); origin != "" {
		printLines(w, fold(origin, "  ", widthOf(w)))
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

func section(w io.Writer, heading string, lines []string) { wholeSection(w, heading, shortened(lines)) }

func wholeSection(w io.Writer, heading string, lines []string) {
	if len(lines) > 0 {
		printLines(w, "", heading)
		printIndented(w, lines)
	}
}

// printIndented prints the entries of a list, wrapped to the terminal's width. An entry can have several lines.
func printIndented(w io.Writer, entries []string) {
	for _, entry := range entries {
		for line := range strings.SplitSeq("  "+entry, "\n") {
			printLines(w, fold(line, "    ", widthOf(w)))
		}
	}
}

// actionOf returns what a table shows as a stage's action.
func actionOf(s api.Stage) string { return when(isBlock(s), "(block)") + s.Action }

// list returns a line for each target in each stage, unless describe returns "" for that target.
func list(report *api.Report, describe func(api.Stage, api.Target) string) (lines []string) {
	for _, s := range report.Stages {
		for _, t := range s.Targets {
			if text := describe(s, t); text != "" {
				lines = append(lines, fmt.Sprintf("%s in %s: %s", t.Name, stagePath(s), text))
			}
		}
	}
	return lines
}

// retried returns a function for list that describes the targets that needed several tries. A target that entered a block
// several times is described for the block, and not again for its inner stages.
func retried() func(api.Stage, api.Target) string {
	tries := map[stageTarget]int{}
	return func(s api.Stage, t api.Target) string {
		if isBlock(s) {
			tries[stageTarget{s.Name, t.Name}] = t.Attempts
		}
		reentered := tries[stageTarget{s.Block, t.Name}] > 1
		return when(t.Status == api.Succeeded && t.Attempts > 1 && !reentered, plural(t.Attempts, "try"))
	}
}

// leftAlone returns a function for list that describes the targets that an action chose to leave alone, such as a node that
// someone else has cordoned. It describes a deployed machine only once, although that machine is left out of many stages.
func leftAlone() func(api.Stage, api.Target) string {
	named := map[string]bool{}
	return func(_ api.Stage, t api.Target) string {
		if t.Reason != api.ReasonAlreadyDeployed {
			return when(t.Status == api.Ignored && t.Attempts > 0 && t.Message != "", cause(t.Result))
		}
		if named[t.Name] {
			return ""
		}
		named[t.Name] = true
		return cause(t.Result)
	}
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
	switch {
	case report.Interrupted:
		return "interrupted"
	case report.Paused:
		return "paused"
	case len(report.Approvals) > 0:
		return "waiting for approval"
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
		text += when(report.Interrupted && report.Paused, " and paused")
		text += ", " + roundedDuration(time.Since(report.Started)) + " after it began"
	case took(report) != "":
		text += " after " + took(report) + when(report.Simulated, " of simulated time")
	}
	if len(report.Stages) == 0 {
		return text + ". The records of its stages were lost."
	}
	return fmt.Sprintf("%s. %d of %s lost%s.%s",
		text, report.Lost, plural(report.Total, "target"), outOfServiceCount(report), uncheckedCount(report))
}

// outOfServiceCount returns a phrase such as ", 2 out of service", to follow the count of lost targets. It may be empty.
func outOfServiceCount(report *api.Report) string {
	return when(report.OutOfService.Count > 0, fmt.Sprintf(", %d out of service", report.OutOfService.Count))
}

// explanation returns the message that says why a run was stopped or set aside, with a matching prefix.
func explanation(status api.Status, message string) string {
	if status == api.SetAside {
		return "Set aside: " + message
	}
	return "Stopped: " + message
}

// Untested prints the lines that end a rehearsal. They say what the rehearsal did not test, and how to test more.
func Untested(w io.Writer, sentences []string) {
	section(w, "This rehearsal did not test:", safe(sentences))
	const advice = "To ask the real site, without changing anything: muster run --check, with the same plan."
	printLines(w, fold(advice, "", widthOf(w)))
}
