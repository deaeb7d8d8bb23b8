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
		printLines(&out, fmt.Sprintf("| %s | %s | %s | %d | %d | %d | %d | %d |",
			escape(s.Name), s.Action, s.Status, s.Total, s.Succeeded, s.Failed, s.Skipped, s.Ignored))
	}
	if lines := failures(report); len(lines) > 0 {
		printLines(&out, "", "Failed:", "")
		for _, line := range strings.Split(strings.Join(shortened(lines), "\n"), "\n") {
			printLines(&out, "    "+line)
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}
