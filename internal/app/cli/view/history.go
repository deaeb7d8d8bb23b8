package view

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// History prints a table of commands.
func History(w io.Writer, entries []api.HistoryEntry) {
	if len(entries) == 0 {
		printLines(w, "No commands are recorded.")
		return
	}
	rows := [][]string{{"TIME", "BY", "COMMAND", "RUN", "RESULT", "REASON"}}
	for _, e := range safe(entries) {
		command := e.Verb + when(e.Stage != "", " "+e.Stage) + when(e.Now, " --now") + when(e.Check, " --check")
		result := "done"
		if e.Refused != nil {
			result = "refused: " + e.Refused.Code
		}
		rows = append(rows, []string{
			e.Time.Local().Format(time.DateTime), cmp.Or(e.By, "-"), command,
			cmp.Or(e.Run, "-") + when(e.RetryOf != "", " (retry of "+e.RetryOf+")"), result,
			strings.TrimSpace(e.Reason + when(len(e.Labels) > 0, " ["+labelList(e.Labels)+"]")),
		})
	}
	printLines(w, table(rows)...)
}

// origin says who started a run and why, and gives its labels. It is empty if none of these is known.
func origin(report *api.Report) string {
	return strings.TrimSpace(when(report.StartedBy != "" && !report.Simulated, "Started by "+report.StartedBy+".") +
		when(report.Reason != "", " Reason: "+strconv.Quote(report.Reason)+".") +
		when(len(report.Labels) > 0, " Labels: "+labelList(report.Labels)+"."))
}

func labelList(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ", ")
}
