package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxWindowLines is how many windows `why` and a summary list for one stage.
const maxWindowLines = 10

// clockTime is the format of a time for which a run waits.
const clockTime = "15:04:05 MST on Mon 2 Jan"

func isBlock(s api.Stage) bool { return len(s.Stages) > 0 }

func isInner(s api.Stage) bool { return s.Block != "" }

// stagePath returns a stage's name. For an inner stage it includes the block's name, as in "roll/drain".
func stagePath(s api.Stage) string { return when(isInner(s), s.Block+"/") + s.Name }

// partNote returns "(rollback)" or "(always)" for such an inner stage, and otherwise "".
func partNote(part string) string {
	return when(part == api.PartRollback || part == api.PartAlways, "("+part+")")
}

// InsideBlocks lists the targets that are inside a block, as in "web01 (roll/drain), web05 (roll/upgrade)". It returns ""
// if there are none.
func InsideBlocks(report *api.Report) string {
	var listed []string
	var count int
	for _, s := range report.Stages {
		if isBlock(s) && s.Rollout != nil {
			listed, count = append(listed, positions(s.Rollout, s.Name+"/")...), count+s.Rollout.InsideCount
		}
	}
	if count > 0 && len(listed) == 0 { // a very large report leaves the names out
		return plural(count, "target")
	}
	return brief.JoinSample(listed, count)
}

// positions returns the name of each target that is inside, with prefix and its inner stage in parentheses.
func positions(r *api.Rollout, prefix string) (listed []string) {
	for _, t := range r.Inside {
		listed = append(listed, t.Name+when(t.Stage != "", " ("+prefix+t.Stage+")"))
	}
	return listed
}

// rolloutHeading counts the targets that are inside a stage, and those that have yet to enter it.
func rolloutHeading(r *api.Rollout) string {
	if r.InsideCount+r.Waiting == 0 {
		return "Stage " + r.Stage + " has ended:"
	}
	return fmt.Sprintf("Stage %s has %d inside and %d waiting%s:", r.Stage, r.InsideCount, r.Waiting,
		when(r.Batches > 1, fmt.Sprintf(", in batch %d of %d", r.Batch, r.Batches)))
}

// rolloutState says who is inside a stage, who holds the slots of at most maxWindows windows, and when the next target
// enters.
func rolloutState(r *api.Rollout, maxWindows int) (lines []string) {
	if inside := positions(r, ""); len(inside) > 0 {
		lines = append(lines, "Inside: "+brief.JoinSample(inside[:min(len(inside), 10)], r.InsideCount))
	}
	lines = append(lines, brief.List(slotHolders(r), maxWindows)...)
	if r.Next != "" {
		lines = append(lines, "The "+nextEntry(r)+".")
	}
	return lines
}

// slotHolders returns a line for each window that is in use. The windows with the most targets down come first.
func slotHolders(r *api.Rollout) (lines []string) {
	mostDown := func(a, b api.Window) int { return cmp.Compare(b.Down.Count, a.Down.Count) }
	for _, w := range slices.SortedStableFunc(slices.Values(r.Windows), mostDown) {
		var holders []string
		for _, name := range w.Down.First {
			holders = append(holders, name+" (down)")
		}
		holders = append(holders, w.Inside.First...)
		if held := w.Inside.Count + w.Down.Count; held > 0 {
			label := "Slots" + when(w.Key == "concurrency", " of concurrency") + when(w.Scope != "", " in "+w.Scope)
			lines = append(lines, fmt.Sprintf("%s, %d of %d held: %s",
				label, held, w.Max, brief.JoinSample(holders[:min(len(holders), 6)], held)))
		}
	}
	return lines
}

// nextEntry says when the next target enters, as in "next target enters when a slot is free".
func nextEntry(r *api.Rollout) string {
	at := r.NextAt.Local().Format(clockTime)
	return "next target enters " + r.Next + when(!r.NextAt.IsZero(), ", at "+at)
}

// paragraph is a heading with the lines that are indented beneath it.
type paragraph struct {
	heading string
	lines   []string
}

// rollouts describes each rollout of a report: how it stands or, once it has ended, how it went.
func rollouts(report *api.Report) (described []paragraph) {
	for _, s := range report.Stages {
		switch r := s.Rollout; {
		case r == nil:
		case r.InsideCount+r.Waiting > 0:
			described = append(described, paragraph{rolloutHeading(r), rolloutState(r, maxWindowLines)})
		case !r.Finished.IsZero() && !report.Check:
			heading := fmt.Sprintf("Stage %s took %s, with at most %s inside at once.",
				r.Stage, roundedDuration(r.Finished.Sub(r.Started)), plural(r.MostInside, "target"))
			described = append(described, paragraph{heading, peaks(r)})
		}
	}
	return described
}

// peaks says how many targets were inside each window at once. Groups with equal numbers share a line.
func peaks(r *api.Rollout) (lines []string) {
	type peak struct {
		key         string
		most, limit int
		perGroup    bool
	}
	var order []peak
	scopes := map[peak][]string{}
	for _, w := range r.Windows {
		p := peak{w.Key, w.MostInside, w.Max, w.Scope != ""}
		if scopes[p] == nil {
			order = append(order, p)
		}
		scopes[p] = append(scopes[p], cmp.Or(w.Scope, "overall"))
	}
	for _, p := range order {
		lines = append(lines, fmt.Sprintf("%s: at most %d%s, where %s allows %d",
			strings.Join(slices.Compact(scopes[p]), ", "), p.most, when(p.perGroup && len(scopes[p]) > 1, " each"), p.key, p.limit))
	}
	if r.MoreWindows > 0 {
		lines = append(lines, brief.More(r.MoreWindows)+" groups")
	}
	return lines
}
