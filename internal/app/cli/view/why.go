package view

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
)

// proseWidth is the width that explanations are wrapped to. A command is never wrapped, so that it can be pasted.
const proseWidth = 79

// Why prints the output of `muster why`: the run's verdict, the targets that are out of service, each cause with the
// command to type next, the rollouts, and the closed gates.
func Why(w io.Writer, report *api.Report, why *api.Why, palette Palette) {
	report, why = safe(report), safe(why)
	printLines(w, wrap("", verdict(report, palette)))
	if down := why.OutOfService; down.Count > 0 {
		printLines(w, "", wrap("", palette.paint(api.Failed, "Out of service")+": "+brief.JoinSample(down.First, down.Count)))
		if advice, command := restoreAdvice(report); command != "" {
			printLines(w, wrap("  ", advice), "    "+command)
		}
	}
	if why.Paused {
		printLines(w, "", "The run is paused, and starts no more targets.", "  To end the pause:", "    muster resume "+why.Run)
	}
	printApprovals(w, why.Approvals)
	for _, c := range why.Causes {
		printCause(w, report, c, palette)
	}
	if why.MoreCauses > 0 {
		more := plural(why.MoreCauses, "more cause")
		printLines(w, "", fmt.Sprintf("And %s; `muster status %s` lists each target.", more, why.Run))
	}
	for _, rollout := range why.Rollouts {
		printLines(w, "", wrap("", rolloutHeading(&rollout)))
		for _, line := range rolloutState(&rollout, maxWindowLines) {
			printLines(w, wrap("  ", line))
		}
		if len(rollout.FirstWaiting) > 0 {
			printLines(w, wrap("  ", "Waiting: "+names(api.Names{Count: rollout.Waiting, First: rollout.FirstWaiting})))
		}
	}
	if why.Message != "" {
		printLines(w, "", wrap("", explanation(why.Status, why.Message)))
	}
	var behind []string
	for _, gate := range why.Gates {
		if gate.After != "" {
			behind = append(behind, gate.Stage)
			continue
		}
		printLines(w, "", wrap("", "The gate of "+gate.Stage+" "+gate.Message+"."))
	}
	if len(behind) > 0 {
		printLines(w, wrap("", "Closed behind that: "+strings.Join(behind, ", ")+"."))
	}
	listed := len(why.Causes) + len(why.Gates) + len(why.Rollouts) + len(why.Approvals)
	if listed == 0 && why.Message == "" && !why.Paused && len(report.Stages) > 0 {
		printLines(w, "Nothing has failed, and nothing is stuck.")
	}
}

func printCause(w io.Writer, report *api.Report, c api.Cause, palette Palette) {
	var rolledBack []string
	if i := slices.IndexFunc(report.Stages, func(s api.Stage) bool { return s.Name == c.Stage }); i >= 0 {
		c.Stage, rolledBack = stagePath(report.Stages[i]), rolledBackFrom(report, report.Stages[i].Block, c.Targets.First)
	}
	printLines(w, "", wrap("", palette.paint(c.Status, headline(c))+": "+cause(api.Result{Message: c.Message})))
	targetsLabel, childrenLabel := "Waiting: ", "Held up behind it: "
	if c.Status == api.Failed {
		targetsLabel, childrenLabel = "Lost: ", "Lost with it: "
	}
	if c.Status == api.Skipped {
		targetsLabel = "Skipped: "
	}
	if c.Targets.Count > 1 || (c.Targets.Count == 1 && !slices.Contains(c.Targets.First, c.Subject)) {
		printLines(w, wrap("  ", targetsLabel+names(c.Targets)))
	}
	if c.Children.Count > 0 {
		printLines(w, wrap("  ", childrenLabel+names(c.Children)))
	}
	if len(rolledBack) > 0 && len(rolledBack) == c.Targets.Count {
		printLines(w, "  The rollback succeeded.")
	}
	if c.Logs != "" && !report.Simulated {
		printLines(w, "  To see its output:", "    "+c.Logs)
	}
	if c.Command != "" {
		printLines(w, wrap("  ", c.Advice), "    "+c.Command)
	} else if c.Advice != "" {
		printLines(w, wrap("  ", c.Advice))
	}
	if c.Correction != nil {
		printLines(w, wrap("  ", c.Correction.Advice), "    "+c.Correction.Command)
	}
}

// rolledBackFrom returns those of the targets that the report lists as rolled back in a block.
func rolledBackFrom(report *api.Report, block string, targets []string) (rolledBack []string) {
	for _, s := range report.Stages {
		for _, t := range s.Targets {
			if s.Name == block && t.RolledBack && slices.Contains(targets, t.Name) {
				rolledBack = append(rolledBack, t.Name)
			}
		}
	}
	return rolledBack
}

func headline(c api.Cause) string {
	switch {
	case c.Reason == api.ReasonNoSlot:
		return c.Subject + " got no slot in " + c.Stage
	case c.Reason == api.ReasonOutsideLimit:
		return c.Subject + ", left out of " + c.Stage
	case c.Reason == api.ReasonRunStopped:
		return c.Subject + ", left unfinished"
	case c.Reason == api.ReasonNoService, c.Stage == "":
		return c.Subject
	case c.Reason == api.ReasonUnreachable && !slices.Contains(c.Targets.First, c.Subject):
		return c.Subject + ", in " + c.Stage + " (" + c.Reason + ")"
	case c.Status == api.Failed:
		return c.Subject + " failed in " + c.Stage + " (" + c.Reason + ")"
	}
	return c.Subject + ", waiting in " + c.Stage
}

func names(n api.Names) string {
	return brief.JoinSample(n.First[:min(len(n.First), 6)], n.Count)
}

// wrap collapses the white space in a paragraph, and wraps it to proseWidth with a hanging indent.
func wrap(indent, text string) string {
	return fold(indent+strings.Join(strings.Fields(text), " "), indent+"  ", proseWidth)
}
