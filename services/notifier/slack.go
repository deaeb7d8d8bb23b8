package notifier

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/pkg/api"
)

// maxSlackText keeps a message below the 4,000 characters that Slack advises.
const maxSlackText = 3000

// slackEscaper escapes the three characters with which Slack marks mentions and links.
var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// slackMessage returns the body for a Slack webhook. It turns off Slack's own formatting and linking, since the line
// holds users' text.
func slackMessage(n notification) map[string]any {
	line := strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, n.Data.headline()+n.Data.origin())
	return map[string]any{
		"text":   slackEscaper.Replace(api.Clip(line, maxSlackText)) + " [" + n.ID[:8] + "]",
		"mrkdwn": false, "parse": "none", "unfurl_links": false, "unfurl_media": false,
	}
}

func (d details) headline() string {
	run := "Run " + d.Run
	if d.Check {
		run = "Check " + d.Run
	}
	if d.Name != "" {
		run += " (" + d.Name + ")"
	}
	switch {
	case d.Finished != nil:
		return run + " " + d.Finished.sentence()
	case d.Approval != nil:
		return run + " " + d.Approval.sentence()
	}
	return run + " " + d.Lost.sentence()
}

func (v verdict) sentence() string {
	if v.Status == api.SetAside { // such a run has no counts
		return "was set aside: " + v.Message + "."
	}
	text := fmt.Sprintf("ended: %s, %d of %s lost", v.Status, v.Lost, count(v.Total, "target"))
	if v.OutOfService > 0 {
		text += fmt.Sprintf(", %d out of service", v.OutOfService)
	}
	if v.Message != "" {
		text += "; " + v.Message
	}
	return text + "."
}

func (a approval) sentence() string {
	what := fmt.Sprintf("approval in stage %s: %s.", a.Stage, a.Message)
	if !a.Open {
		return "asked for " + what + " It is no longer waiting."
	}
	if !a.Until.IsZero() {
		what += " It stops at " + a.Until.UTC().Format(time.DateTime) + " UTC."
	}
	return "waits for " + what + " To approve: `" + a.Command + "`."
}

func (l losses) sentence() string {
	var names []string
	for _, lost := range l.First[:min(len(l.First), 5)] {
		names = append(names, fmt.Sprintf("%s (%s)", lost.Target, strings.TrimSuffix(lost.Stage+": "+lost.Reason, ": ")))
	}
	if more := l.Count - len(names); more > 0 {
		names = append(names, fmt.Sprint(more, " more"))
	}
	return fmt.Sprintf("lost %s: %s.", count(l.Count, "target"), english.WordSeries(names, "and"))
}

// origin says who started the run, and why.
func (d details) origin() (text string) {
	if d.StartedBy != "" {
		text += " Started by " + d.StartedBy + "."
	}
	if d.Reason != "" {
		text += ` Reason: "` + d.Reason + `".`
	}
	for _, key := range slices.Sorted(maps.Keys(d.Labels)) {
		text += " " + key + "=" + d.Labels[key]
	}
	return text
}

func count(n int, noun string) string { return english.Plural(n, noun, "") }
