package view

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

var markup = regexp.MustCompile("[\\\\`*_\\[\\]<>|~&#@:$]")

// plain keeps text from being read as Markdown or HTML.
func plain(text string) string { return markup.ReplaceAllString(text, `\$0`) }

// Markdown writes a summary for a CI job's page. What backends said goes into a code block, where it stays text.
func Markdown(w io.Writer, report *api.Report, notice string) error {
	report = safe(report)
	var out strings.Builder
	printLines(&out, "### "+plain(title(report))+": "+status(report), "", plain(verdict(report, false)))
	if notice != "" {
		printLines(&out, "", "**"+plain(safe(notice))+"**")
	}
	if report.Message != "" {
		printLines(&out, "", explanation(report.Status, plain(report.Message)))
	}
	if len(report.Stages) > 0 {
		printLines(&out, "", "| Stage | Action | Status | Total | Succeeded | Failed | Skipped | Ignored |",
			"|---|---|---|--:|--:|--:|--:|--:|")
	}
	for _, s := range report.Stages {
		printLines(&out, fmt.Sprintf("| %s | %s | %s | %d | %d | %d | %d | %d |",
			plain(s.Name), s.Action, s.Status, s.Total, s.Succeeded, s.Failed, s.Skipped, s.Ignored))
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
