package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

const (
	maxCauses  = 20
	maxNames   = 20
	inProgress = "in progress"
)

// workerReasons are the reasons that point to a worker or its backend rather than to a target.
var workerReasons = []string{
	api.ReasonNoService, api.ReasonUnreachable, api.ReasonWorkerSilent, api.ReasonWorkerBusy, api.ReasonWorkerFault,
}

// problem is the key by which Why groups works. Works with an equal problem are reported as one cause.
type problem struct {
	status          api.Status
	reason, subject string
	stage           *stage // nil for a cancel, or a problem of a service or a backend, which affect all stages
	message         string // without the target's name and address, so that similar messages are equal
}

// Why explains what the run is waiting for and what has failed. absent lists the services that are not running.
func (r *Run) Why(absent []string) *api.Why {
	report := r.Report()
	why := &api.Why{Run: r.id, Status: report.Status, Message: report.Message, Causes: []api.Cause{}, Gates: []api.Gate{}}
	why.Paused, why.OutOfService, why.Rollouts = report.Paused, report.OutOfService, openRollouts(report)
	why.Approvals = report.Approvals
	for _, s := range r.stages {
		if !s.gateOpen && !r.isStopping() && !r.Finished() && (!s.IsBlock() || r.hasStageAfter(s)) {
			why.Gates = append(why.Gates, r.explainGate(s))
		}
	}
	problems, affected := r.problems(absent)
	slices.SortStableFunc(problems, func(a, b problem) int { return r.urgency(a) - r.urgency(b) })
	why.MoreCauses = max(len(problems)-maxCauses, 0)
	for _, p := range problems[:len(problems)-why.MoreCauses] {
		why.Causes = append(why.Causes, r.cause(p, affected[p]))
	}
	return why
}

// problems returns the run's problems in the order of the stages, and the works that have each problem.
func (r *Run) problems(absent []string) (problems []problem, affected map[problem][]*work) {
	affected = map[problem][]*work{}
	for _, s := range r.stages {
		for _, w := range s.works {
			if p, ok := w.problem(absent); ok {
				affected[p] = append(affected[p], w)
				if len(affected[p]) == 1 {
					problems = append(problems, p)
				}
			}
		}
	}
	return problems, affected
}

func (r *Run) hasStageAfter(s *stage) bool {
	return slices.ContainsFunc(r.stages, func(later *stage) bool { return later.earlier[s.index] })
}

// openRollouts returns the rollouts that are unfinished, or in which a target that is down holds a slot.
func openRollouts(report *api.Report) (rollouts []api.Rollout) {
	hasDown := func(w api.Window) bool { return w.Down.Count > 0 }
	for _, s := range report.Stages {
		if r := s.Rollout; r != nil && (r.InsideCount+r.Waiting > 0 || slices.ContainsFunc(r.Windows, hasDown)) {
			rollouts = append(rollouts, *r)
		}
	}
	return rollouts
}

// problem returns why a work is waiting or has lost its target. It returns false if there is no such problem, or if the
// work is only waiting for, or failed because of, another work.
func (w *work) problem(absent []string) (problem, bool) {
	s := w.stage
	p := problem{status: w.result.Status, reason: w.result.Reason}
	switch {
	case w.gotNoSlot() && len(s.MaxUnavailable) > 0:
		return problem{status: p.status, reason: p.reason, stage: s, message: w.result.Message}, true
	case p.reason == api.ReasonOutsideLimit && w.block == nil:
		return problem{status: api.Skipped, reason: p.reason, stage: s}, true
	case p.reason == api.ReasonRunStopped && w.block == nil && w.run.wasCancelled():
		return problem{status: api.Skipped, reason: p.reason}, true
	case s.IsBlock() && p.status != api.Pending: // its inner works have the details
		return p, false
	case p.status == api.Running && slices.Contains(absent, s.worker()):
		p.reason = api.ReasonNoService
	case p.status == api.Running || (p.status == api.Pending && w.result.Message != ""):
		p.status, p.reason = api.Running, w.waitReason
	case !w.failed() || !w.failedItself():
		return p, false
	}
	switch {
	case p.reason == api.ReasonUnreachable && s.action.NeedsParent:
		p.subject = w.target.Parent
	case slices.Contains(workerReasons, p.reason):
		p.subject = s.worker()
	default:
		p.stage, p.message = s, withoutWord(w.result.Message, w.target.Name)
		if address := w.target.address(); address != "" {
			p.message = withoutWord(p.message, address)
		}
	}
	return p, true
}

// withoutWord removes a word from a text, except where it is part of a longer word.
func withoutWord(text, word string) string {
	isLetter := func(i int) bool { return i >= 0 && i < len(text) && unicode.IsLetter(rune(text[i])) }
	var kept strings.Builder
	for i := 0; i < len(text); i++ {
		if strings.HasPrefix(text[i:], word) && !isLetter(i-1) && !isLetter(i+len(word)) {
			i += len(word) - 1
		} else {
			kept.WriteByte(text[i])
		}
	}
	return kept.String()
}

// urgency ranks a problem, lowest first: a missing service, other problems of a service or a backend, the failures that
// stopped the run, other failures, waits with a message, and the rest.
func (r *Run) urgency(p problem) int {
	switch {
	case p.reason == api.ReasonNoService:
		return 0
	case p.stage == nil && p.status != api.Skipped:
		return 1
	case p.status == api.Failed && r.stoppedBy(p.stage):
		return 2
	case p.status == api.Failed:
		return 3
	case p.message != "":
		return 4
	}
	return 5
}

// cause describes a problem, the works that have it, and the children that it affects.
func (r *Run) cause(p problem, works []*work) api.Cause {
	first := works[0]
	c := api.Cause{Status: p.status, Reason: p.reason, Stage: first.stage.Name, Subject: p.subject}
	c.Message = cmp.Or(first.result.Message, inProgress)
	counted := map[*target]bool{}
	name := func(names *api.Names, t *target) {
		if counted[t] {
			return
		}
		counted[t] = true
		addName(names, t, maxNames)
	}
	for _, w := range works {
		name(&c.Targets, w.target)
	}
	for _, w := range works {
		for child := range w.target.family {
			if child.affectedBy(w) {
				name(&c.Children, child)
			}
		}
	}
	switch parent := first.target.Parent; {
	case c.Subject != "":
	case len(works) == 1:
		c.Subject = first.target.Name
	case parent != "" && !slices.ContainsFunc(works, func(w *work) bool { return w.target.Parent != parent }):
		c.Subject = fmt.Sprintf("%d targets on %s", len(works), parent)
	default:
		c.Subject = fmt.Sprintf("%d targets", len(works))
	}
	if first.result.HasText {
		c.Logs = "muster logs " + r.id + " " + first.target.Name
	}
	r.advise(&c, p, works)
	return c
}

// affectedBy tells whether a child has failed or is still pending because of a parent's work. A child that was skipped
// because the run stopped does not count.
func (t *target) affectedBy(parent *work) bool {
	return slices.ContainsFunc(t.works, func(w *work) bool {
		follows := w.result.Status == api.Pending || w.result.Reason == api.ReasonParentFailed
		return follows && w.stage.earlier[parent.topLevel().stage.index]
	})
}

// explainGate says what must happen before a stage's closed gate opens.
func (r *Run) explainGate(s *stage) api.Gate {
	gate := api.Gate{Stage: s.Name}
	if earlier := r.closedGateBefore(s); earlier != nil {
		gate.After, gate.Message = earlier.Name, "opens after the gate of "+earlier.Name
		return gate
	}
	// needed is how many unfinished targets must still succeed before a budget is safe.
	needed := func(b *api.Budget) int { return b.Unfinished - b.Left() }
	for _, c := range slices.Concat(s.batches, slices.Concat(s.limits...)) {
		if c.atRisk {
			if b := c.budget(s); gate.Budget == nil || needed(&b) > needed(gate.Budget) {
				gate.Budget = &b
			}
		}
	}
	if gate.Budget == nil && !threshold.Safe(threshold.MaxPercent(r.start.Plan.MaxLost), s.lossRisk) {
		gate.Budget = r.lossBudget(s.lossRisk)
	}
	b := gate.Budget
	if b == nil || s.Barrier {
		gate.Budget = nil
		gate.Message = fmt.Sprintf("is a barrier, and opens when its %d unfinished targets have ended", s.tally.Unfinished)
		return gate
	}
	gate.Message = fmt.Sprintf("opens when %d more of the %d unfinished %s succeeded (%s%d of %d %s may fail, and %d did)",
		needed(b), b.Unfinished, english.PluralWord(needed(b), "has", "have"),
		strings.TrimPrefix(b.Scope+": ", ": "), b.Allowed, b.Total, b.Counts, b.Failed)
	return gate
}
