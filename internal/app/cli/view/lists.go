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
		if s.Block != "" { // its targets and limits are those of its block
			rows = append(rows, []string{
				"  " + s.Name, s.Action, "", partNote(s.Part), timeoutOf(s), number(s.Retries),
				when(s.IgnoreErrors, "all, losing nobody"),
			})
			continue
		}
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
			s.Name, cmp.Or(s.Action, "(block)"), targets, cmp.Or(strings.Join(after, ", "), "-"),
			timeoutOf(s), number(s.Retries), mayFail,
		})
	}
	printLines(w, table(rows)...)
	for _, s := range p.Stages {
		if s.IsBlock() || len(s.MaxUnavailable) > 0 || s.Soak > 0 || len(s.OnlyDuring) > 0 {
			section(w, "Targets enter "+s.Name+":", safe(pace(s)))
		}
	}
	section(w, "Waits for approval:", safe(plannedApprovals(p)))
	var conditions []string
	for _, s := range p.Stages {
		if s.When+s.Unless != "" {
			conditions = append(conditions,
				s.Name+" runs"+when(s.When != "", " when "+s.When)+when(s.Unless != "", " unless "+s.Unless))
		}
		if n := count(s.NotNeeded); n > 0 {
			conditions = append(conditions, s.Name+" is not needed for "+plural(n, "target"))
		}
	}
	section(w, "Conditions:", safe(conditions))
	targets := plural(cmp.Or(len(only), len(p.Targets)), "target")
	if len(p.Unanswered) > 0 {
		targets = when(len(p.Targets) > 0, targets+", and ") + "the targets that its sources will give when it starts"
	}
	printLines(w, "", "The plan is valid: "+targets+when(p.MaxLost != "", ", of which "+string(p.MaxLost)+"% may be lost")+".")
}

func timeoutOf(s plan.Stage) string { return cmp.Or(when(s.Timeout > 0, task.Span(s.Timeout)), "-") }

// pace describes the keys that decide when a target enters a stage.
func pace(s plan.Stage) (lines []string) {
	var batches []string
	for _, batch := range s.Serial {
		batches = append(batches, cmp.Or(amount(batch.Count, batch.Percent), "the rest"))
	}
	if len(batches) > 0 {
		lines = append(lines, "in batches of "+strings.Join(batches, ", then ")+
			when(s.Soak > 0, ", with a soak of "+task.Span(s.Soak)+" between batches"))
	}
	describe := func(w plan.Window) string {
		return "at most " + amount(w.Max, w.Percent) + when(w.Per != "", " per "+w.Per) + " at once"
	}
	for _, window := range s.MaxUnavailable {
		lines = append(lines, describe(window)+", counting those that are down")
	}
	for _, window := range s.Concurrency {
		lines = append(lines, describe(window))
	}
	if len(lines) == 0 {
		lines = append(lines, "all at once, since it has no serial, max_unavailable or concurrency")
	}
	var spans []string
	for _, hours := range s.OnlyDuring {
		spans = append(spans, hours.String())
	}
	if len(spans) > 0 {
		lines = append(lines, "only during "+strings.Join(spans, ", or "))
	}
	return lines
}

// amount formats a count or a percentage, whichever is set.
func amount(count int, percent plan.Percent) string {
	return when(count > 0, fmt.Sprint(count)) + when(percent != "", string(percent)+"%")
}

// Runs prints a line for each run.
func Runs(w io.Writer, runs []api.Report) {
	if len(runs) == 0 {
		printLines(w, "There are no runs yet.")
		return
	}
	rows := [][]string{{"RUN", "PLAN", "STATUS", "LOST", "STARTED", "TOOK", "BY", "RETRY OF"}}
	for _, run := range safe(runs) {
		rows = append(rows, []string{
			run.Run, cmp.Or(run.Name, "-"),
			status(&run) + when(run.Interrupted && run.Paused, " (paused)") + when(run.Check, " (check)"),
			cmp.Or(when(run.Status != api.SetAside, fmt.Sprintf("%d of %d", run.Lost, run.Total)+outOfServiceCount(&run)), "-"),
			cmp.Or(when(!run.Started.IsZero(), run.Started.Local().Format(time.DateTime)), "-"),
			cmp.Or(took(&run), "-"), cmp.Or(run.StartedBy, "-"), cmp.Or(run.RetryOf, "-"),
		})
	}
	printLines(w, table(rows)...)
	section(w, "To approve:", approveCommands(safe(runs)))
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
		age := roundedDuration(time.Duration(s.AgeSeconds) * time.Second)
		return fmt.Sprintf("%s%s, %s ago", when(s.LastKnown, "last known: "), s.State, age)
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
