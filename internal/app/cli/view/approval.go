package view

import (
	"cmp"
	"io"
	"strings"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// printApprovals prints each open request, with the command that answers it.
func printApprovals(w io.Writer, approvals []api.Approval) {
	for _, a := range approvals {
		printLines(w, "", wrap("", "Stage "+a.Stage+" is "+waitingForApproval(a)+"."), "  To approve:", "    "+a.Command)
	}
}

func waitingForApproval(a api.Approval) string {
	return "waiting for approval of " + a.Message +
		when(len(a.NotBy) > 0, ", by an operator other than "+strings.Join(a.NotBy, " or ")) +
		when(!a.Until.IsZero(), ", until "+a.Until.Local().Format(clockTime))
}

func approveCommands(runs []api.Report) (commands []string) {
	for _, run := range runs {
		for _, a := range run.Approvals {
			commands = append(commands, a.Command)
		}
	}
	return commands
}

// wouldAsk says where a real run would wait for approval. It returns nil unless the run is a check or a rehearsal.
func wouldAsk(report *api.Report) (lines []string) {
	for _, s := range report.Stages {
		if s.Approval != "" && (report.Check || report.Simulated) {
			lines = append(lines, s.Name+": "+s.Approval)
		}
	}
	return lines
}

// plannedApprovals describes each stage of a plan that has approval.
func plannedApprovals(p *plan.Plan) (lines []string) {
	for _, s := range p.Stages {
		if a := s.Approval; a.Asks() {
			lines = append(lines, s.Name+": "+when(a.Start, "before it starts")+when(a.Start && a.Batches, ", and ")+
				when(a.Batches, "before each batch after the first")+
				when(a.Timeout > 0, ", for at most "+task.Span(a.Timeout))+when(a.NotByStarter, ", not by the run's starter"))
		}
	}
	return lines
}

// approval shows an approval record or an approved record.
func (p *Progress) approval(rec api.Record) {
	switch {
	case rec.Kind == api.KindApproved:
		command := cmp.Or(rec.Command, &api.Command{})
		p.line(rec, api.Running, "approved"+when(command.By != "", " by "+command.By)+": "+rec.Message+
			when(command.Reason != "", " ("+command.Reason+")"))
	case rec.Approval != nil:
		p.line(rec, api.Degraded, waitingForApproval(*rec.Approval))
		p.screen.print("To approve, from another terminal: " + rec.Approval.Command + "\n") // not wrapped, so it can be pasted
	}
}
