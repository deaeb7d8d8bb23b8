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

// Why prints the output of `muster why`: the run's verdict, each cause with the command to type next, and the closed gates.
func Why(w io.Writer, report *api.Report, why *api.Why, palette Palette) {
	report, why = safe(report), safe(why)
	printLines(w, wrap("", verdict(report, palette)))
	for _, c := range why.Causes {
		printLines(w, "", wrap("", palette.paint(c.Status, headline(c))+": "+cause(api.Result{Message: c.Message})))
		targetsLabel, childrenLabel := "Waiting: ", "Held up behind it: "
		if c.Status == api.Failed {
			targetsLabel, childrenLabel = "Lost: ", "Lost with it: "
		}
		if c.Targets.Count > 1 || (c.Targets.Count == 1 && !slices.Contains(c.Targets.First, c.Subject)) {
			printLines(w, wrap("  ", targetsLabel+names(c.Targets)))
		}
		if c.Children.Count > 0 {
			printLines(w, wrap("  ", childrenLabel+names(c.Children)))
		}
		if c.Command != "" {
			printLines(w, wrap("  ", c.Advice), "    "+c.Command)
		}
	}
	if why.MoreCauses > 0 {
		more := plural(why.MoreCauses, "more cause")
		printLines(w, "", fmt.Sprintf("And %s; `muster status %s` lists each target.", more, why.Run))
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
	if len(why.Causes)+len(why.Gates) == 0 && why.Message == "" && len(report.Stages) > 0 {
		printLines(w, "Nothing has failed, and nothing is stuck.")
	}
}

func headline(c api.Cause) string {
	switch {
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
