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
	// The verdict's first sentence would repeat the heading, so only its duration is kept.
	_, details, _ := strings.Cut(strings.TrimPrefix(verdict(report, false), title(report)), ". ")
	duration := when(took(report) != "", "Took "+took(report)+when(report.Simulated, " of simulated time")+". ")
	printLines(&out, "### "+escape(title(report))+": "+status(report), "", escape(duration+details))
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
	if origin := origin(report); origin != "" {
		printLines(&out, "", escape(origin))
	}
	if len(report.Stages) > 0 {
		printLines(&out, "",
			"| Stage | Action | Status | Total | Succeeded |"+when(report.Check, " Unchecked |")+" Failed | Skipped | Ignored |",
			"|---|---|---|--:|--:|--:|--:|--:|"+when(report.Check, "--:|"))
	}
	for _, s := range report.Stages {
		succeeded := fmt.Sprint(passed(s)) + when(report.Check, fmt.Sprintf(" | %d", s.Unchecked))
		if isInner(s) {
			printLines(&out, fmt.Sprintf("| %s | %s | %s | | %s | %d | | |",
				escape(stagePath(s)), s.Action, partNote(s.Part), succeeded, s.Failed))
			continue
		}
		printLines(&out, fmt.Sprintf("| %s | %s | %s | %d | %s | %d | %d | %d |",
			escape(s.Name), actionOf(s), stageStatus(s), s.Total, succeeded, s.Failed, s.Skipped, s.Ignored))
	}
	for _, rollout := range rollouts(report) {
		printLines(&out, "", escape(rollout.heading))
		printCode(&out, rollout.lines)
	}
	for _, l := range resultLists(report, setbacks.failed) {
		codeBlock(&out, l.heading, l.entries)
	}
	if report.Check && report.Status == api.Succeeded && report.Unchecked == 0 &&
		len(wouldChange(report))+len(wouldFail(report)) == 0 {
		printLines(&out, "", "Nothing would change.")
	}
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
