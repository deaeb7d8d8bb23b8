package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
)

// step is one target's row in one stage.
type step struct {
	stage *api.Stage
	api.Target
}

// innerFailures holds the failed inner stages of each target in each block, in the order in which they ran.
type innerFailures map[stageTarget][]step

func findInnerFailures(report *api.Report) innerFailures {
	found := innerFailures{}
	for i, s := range report.Stages {
		for _, t := range s.Targets {
			if key := (stageTarget{s.Block, t.Name}); isInner(s) && t.Status == api.Failed && !s.IgnoreErrors {
				found[key] = append(found[key], step{&report.Stages[i], t})
			}
		}
	}
	return found
}

// explain returns the step that says best what went wrong with a target in a stage. In a block, that is the first inner
// stage that failed, and aftermath says what happened next.
func (f innerFailures) explain(s *api.Stage, t api.Target) (first step, aftermath []string) {
	first = step{s, t}
	if t.RolledBack {
		aftermath = append(aftermath, "it was rolled back")
	}
	failed := f[stageTarget{s.Name, t.Name}]
	if len(failed) == 0 {
		return first, nil // the block's own message mentions a rollback
	}
	if stopped := t.RolledBack && failed[0].stage.Part == api.PartAlways; stopped || failed[0].stage.Part == api.PartRollback {
		aftermath = slices.Insert(aftermath, 0, "the run had stopped it halfway")
	}
	for _, later := range failed[1:] {
		aftermath = append(aftermath,
			fmt.Sprintf("its %s stage %s failed too: %s", later.stage.Part, later.stage.Name, cause(later.Result)))
	}
	return failed[0], aftermath
}

// setbacks lists what went wrong in a run. A target's failure is in only one of the lists. An entry can have several lines.
type setbacks struct {
	outOfService []string
	failed       []string
	rolledBack   []string // targets that did not fail, but were stopped inside a block
	noSlot       []string
}

// findSetbacks returns an entry for each target that failed in its own right, or was stopped halfway. Targets that failed
// only because their parent did are listed in the entry of the ancestor that caused it, so that a dead hypervisor and its
// VMs read as one problem.
func findSetbacks(report *api.Report) setbacks {
	found := setbacks{noSlot: noSlotGroups(report)}
	inner, children := findInnerFailures(report), lostChildren(report)
	for i, s := range report.Stages {
		if isInner(s) && !s.IgnoreErrors { // the block's entry has these failures
			continue
		}
		for _, t := range s.Targets {
			first, aftermath := inner.explain(&report.Stages[i], t)
			failed := first.Status == api.Failed && first.Reason != api.ReasonParentFailed
			if lost := children[t.Name]; failed && len(lost) > 0 && !s.IgnoreErrors {
				aftermath = append(aftermath,
					fmt.Sprintf("and so %d on it (%s): %s", len(lost), api.ReasonParentFailed, brief.Join(lost, 20)))
				delete(children, t.Name)
			}
			if failed && first.HasText && !report.Simulated {
				aftermath = append(aftermath, "its output: muster logs "+report.Run+" "+t.Name)
			}
			switch {
			case t.OutOfService:
				found.outOfService = append(found.outOfService, entry(first, aftermath))
			case failed:
				found.failed = append(found.failed, entry(first, aftermath))
			case t.RolledBack:
				found.rolledBack = append(found.rolledBack, t.Name+" in "+s.Name+when(t.At != "", "/"+t.At))
			}
		}
	}
	return found
}

// entry says where a step went wrong and why, followed by a line for each of its consequences.
func entry(s step, aftermath []string) string {
	text := s.Name + " in " + stagePath(*s.stage) + when(s.At != "", "/"+s.At)
	text += when(s.Attempts > 1, fmt.Sprintf(", after %d tries", s.Attempts))
	text += when(s.stage.IgnoreErrors, ", which loses nobody") + ": "
	text += cmp.Or(cause(s.Result), when(s.Status == api.Pending, "waiting for its retry"))
	return strings.Join(append([]string{text}, aftermath...), "\n    ")
}

// lostChildren returns, for each target that failed in its own right, the descendants that were lost with it.
func lostChildren(report *api.Report) map[string][]string {
	parents, children, seen := map[string]string{}, map[string][]string{}, map[string]bool{}
	failedItself := map[string]bool{}
	for _, s := range report.Stages {
		for _, t := range s.Targets {
			parents[t.Name] = t.Parent
			if t.Status == api.Failed && t.Reason != api.ReasonParentFailed && !s.IgnoreErrors {
				failedItself[t.Name] = true
			}
		}
	}
	for _, s := range report.Stages {
		for _, t := range s.Targets {
			if t.Reason != api.ReasonParentFailed || seen[t.Name] {
				continue
			}
			root := t.Parent
			for !failedItself[root] && parents[root] != "" {
				root = parents[root]
			}
			seen[t.Name] = true
			children[root] = append(children[root], t.Name)
		}
	}
	return children
}

// noSlotGroups returns an entry for each window that kept targets out, with the names of those targets.
func noSlotGroups(report *api.Report) (entries []string) {
	for _, s := range report.Stages {
		if s.Rollout == nil { // inner stages and later stages only repeat the reason
			continue
		}
		var messages []string
		targets := map[string][]string{}
		for _, t := range s.Targets {
			if t.Reason != api.ReasonNoSlot {
				continue
			}
			if targets[t.Message] == nil {
				messages = append(messages, t.Message)
			}
			targets[t.Message] = append(targets[t.Message], t.Name)
		}
		for _, message := range messages {
			entries = append(entries, brief.Join(targets[message], 6)+" in "+s.Name+"\n    "+message)
		}
	}
	return entries
}

func outOfServiceHeading(count int) string { return plural(count, "target") + " left out of service:" }

// restoreAdvice says how to bring back the targets that are out of service, and gives the command. Both are empty for a
// rehearsal, and if those targets only wait for a retry that is under way.
func restoreAdvice(report *api.Report) (advice, command string) {
	down := report.OutOfService
	hasFailures := slices.ContainsFunc(report.Stages, func(s api.Stage) bool { return s.Failed > 0 })
	switch {
	case report.Simulated, report.Status == api.Running && !hasFailures:
		return "", ""
	case report.RetriedBy != "":
		return "The run has been retried since. For how the newest retry stands:", "muster why " + report.Run
	case report.Status == api.Stopping:
		return "Fix the cause, and retry when the run has ended:",
			"muster watch " + report.Run + "; muster retry " + report.Run
	case report.Status == api.Cancelled && down.Count > 0 && down.Count == len(down.First):
		return "To retry only what is out of service:",
			"muster retry " + report.Run + " --limit " + strings.Join(down.First, ",")
	}
	return "Fix the cause, and then retry. Targets that are out of service go first:", "muster retry " + report.Run
}
