package view

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

var markup = regexp.MustCompile("[\\\\`*_\\[\\]<>|~&#@:$]")

// escape puts a backslash before each character that could be read as Markdown or HTML.
func escape(text string) string { return markup.ReplaceAllString(text, `\$0`) }

// Markdown writes a run's summary for a CI job's page. Messages from backends go into a code block, so that they are not
// interpreted as markup.
func Markdown(w io.Writer, report *api.Report, notice string) error {
	report = safe(report)
	var out strings.Builder
	printLines(&out, "### "+escape(title(report))+": "+status(report), "", escape(verdict(report, false)))
	setbacks := findSetbacks(report)
	codeBlock(&out, "**"+outOfServiceHeading(len(setbacks.outOfService))+"**", setbacks.outOfService)
	if advice, command := restoreAdvice(report); len(setbacks.outOfService) > 0 && command != "" {
		codeBlock(&out, escape(advice), []string{command})
	}
	if notice != "" {
		printLines(&out, "", "**"+escape(safe(notice))+"**")
	}
	if report.Message != "" {
		printLines(&out, "", explanation(report.Status, escape(report.Message)))
	}
	if len(report.Stages) > 0 {
		printLines(&out, "", "| Stage | Action | Status | Total | Succeeded | Failed | Skipped | Ignored |",
			"|---|---|---|--:|--:|--:|--:|--:|")
	}
	for _, s := range report.Stages {
		if isInner(s) {
			printLines(&out, fmt.Sprintf("| %s | %s | %s | | %d | %d | | |",
				escape(stagePath(s)), s.Action, partNote(s.Part), s.Succeeded, s.Failed))
			continue
		}
		printLines(&out, fmt.Sprintf("| %s | %s | %s | %d | %d | %d | %d | %d |",
			escape(s.Name), actionOf(s), s.Status, s.Total, s.Succeeded, s.Failed, s.Skipped, s.Ignored))
	}
	for _, rollout := range rollouts(report) {
		printLines(&out, "", escape(rollout.heading))
		printCode(&out, rollout.lines)
	}
	codeBlock(&out, "Failed:", shortened(setbacks.failed))
	codeBlock(&out, "Stopped, and rolled back:", shortened(setbacks.rolledBack))
	codeBlock(&out, "Got no slot:", shortened(setbacks.noSlot))
	_, err := io.WriteString(w, out.String())
	return err
}

// codeBlock prints a heading and a code block with the entries, unless there are no entries.
func codeBlock(w io.Writer, heading string, entries []string) {
	if len(entries) > 0 {
		printLines(w, "", heading)
		printCode(w, entries)
	}
}

func printCode(w io.Writer, entries []string) {
	if len(entries) > 0 {
		printLines(w, "", "    "+strings.ReplaceAll(strings.Join(entries, "\n"), "\n", "\n    "))
	}
}
