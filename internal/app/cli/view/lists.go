package view

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// Plan prints a table of a valid plan's stages. If only is not empty, just the targets with those indexes are counted.
func Plan(w io.Writer, p *plan.Plan, only []int) {
	count := func(targets []int) (n int) {
		for _, target := range targets {
			if _, found := slices.BinarySearch(only, target); found || len(only) == 0 {
				n++
			}
		}
		return n
	}
	rows := [][]string{{"STAGE", "ACTION", "TARGETS", "AFTER", "TIMEOUT", "RETRIES", "MAY FAIL"}}
	for _, s := range p.Stages {
		var after []string
		for _, i := range s.After {
			after = append(after, p.Stages[i].Name)
		}
		mayFail := string(s.MaxFail) + "%" + when(len(s.Serial) > 0, " of a batch") +
			when(len(s.Limits) > 0, ", and "+plural(len(s.Limits), "further limit"))
		if s.IgnoreErrors {
			mayFail = "all, losing nobody"
		}
		targets := number(count(s.Targets) - count(s.Ignored))
		if len(s.Unanswered) > 0 {
			targets = strings.TrimPrefix(targets+" + ", "- + ") + strings.Join(s.Unanswered, " + ")
		}
		rows = append(rows, []string{
			s.Name, s.Action, targets, cmp.Or(strings.Join(after, ", "), "-"),
			cmp.Or(when(s.Timeout > 0, task.Span(s.Timeout)), "-"), number(s.Retries), mayFail,
		})
	}
	printLines(w, table(rows)...)
	targets := plural(cmp.Or(len(only), len(p.Targets)), "target")
	if len(p.Unanswered) > 0 {
		targets = when(len(p.Targets) > 0, targets+", and ") + "the targets that its sources will give when it starts"
	}
	printLines(w, "", "The plan is valid: "+targets+when(p.MaxLost != "", ", of which "+string(p.MaxLost)+"% may be lost")+".")
}

// Runs prints a line for each run.
func Runs(w io.Writer, runs []api.Report) {
	if len(runs) == 0 {
		printLines(w, "There are no runs yet.")
		return
	}
	rows := [][]string{{"RUN", "PLAN", "STATUS", "LOST", "STARTED", "TOOK", "RETRY OF"}}
	for _, run := range safe(runs) {
		rows = append(rows, []string{
			run.Run, cmp.Or(run.Name, "-"), status(&run) + when(run.Check, " (check)"),
			cmp.Or(when(run.Status != api.SetAside, fmt.Sprintf("%d of %d", run.Lost, run.Total)), "-"),
			cmp.Or(when(!run.Started.IsZero(), run.Started.Local().Format(time.DateTime)), "-"),
			cmp.Or(took(&run), "-"), cmp.Or(run.RetryOf, "-"),
		})
	}
	printLines(w, table(rows)...)
}

// Hosts prints a line for each host.
func Hosts(w io.Writer, hosts []api.Host) {
	if len(hosts) == 0 {
		printLines(w, "No worker has reported on such a host in the last week.")
		return
	}
	describe := func(s *api.Sighting) string {
		if s == nil {
			return "-"
		}
		return fmt.Sprintf("%s, %s ago", s.State, roundedDuration(time.Duration(s.AgeSeconds)*time.Second))
	}
	rows := [][]string{{"HOST", "MACHINE", "VM", "MINION", "ADDRESS", "PARENT"}}
	for _, h := range safe(hosts) {
		rows = append(rows, []string{
			h.Name, describe(h.Machine), describe(h.VM), describe(h.Minion),
			cmp.Or(h.Address, "-"), cmp.Or(h.Parent, "-"),
		})
	}
	printLines(w, table(rows)...)
}
