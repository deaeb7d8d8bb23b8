package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/internal/wire/task"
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
	stage           *stage // nil for a problem of a service or a backend, which affects all stages
	message         string // without the target's name and address, so that similar messages are equal
}

// Why explains what the run is waiting for and what has failed. absent lists the services that are not running.
func (r *Run) Why(absent []string) *api.Why {
	report := r.Report()
	why := &api.Why{Run: r.id, Status: report.Status, Message: report.Message, Causes: []api.Cause{}, Gates: []api.Gate{}}
	why.Paused, why.OutOfService, why.Rollouts = report.Paused, report.OutOfService, openRollouts(report)
	var problems []problem
	affected := map[problem][]*work{}
	for _, s := range r.stages {
		for _, w := range s.works {
			if p, ok := w.problem(absent); ok {
				affected[p] = append(affected[p], w)
				if len(affected[p]) == 1 {
					problems = append(problems, p)
				}
			}
		}
		if !s.gateOpen && !r.isStopping() && !r.Finished() && (!s.IsBlock() || r.hasStageAfter(s)) {
			why.Gates = append(why.Gates, r.explainGate(s))
		}
	}
	slices.SortStableFunc(problems, func(a, b problem) int { return r.urgency(a) - r.urgency(b) })
	why.MoreCauses = max(len(problems)-maxCauses, 0)
	for _, p := range problems[:len(problems)-why.MoreCauses] {
		why.Causes = append(why.Causes, r.cause(p, affected[p]))
	}
	return why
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
		p.stage, p.message = s, strings.ReplaceAll(w.result.Message, w.target.Name, "")
		if address := w.target.address(); address != "" {
			p.message = strings.ReplaceAll(p.message, address, "")
		}
	}
	return p, true
}

// urgency ranks a problem, lowest first: a missing service, other problems of a service or a backend, the failures that
// stopped the run, other failures, waits with a message, and other waits.
func (r *Run) urgency(p problem) int {
	switch {
	case p.reason == api.ReasonNoService:
		return 0
	case p.stage == nil:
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
	r.advise(&c, first)
	if c.Status == api.Failed {
		c.Correction = r.correction(first)
	}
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

// advise adds to a cause what the operator should do, and the command to type.
func (r *Run) advise(c *api.Cause, first *work) {
	s, retry := first.stage, "muster retry "+r.id
	if c.Targets.Count <= 3 && !r.tracksOutages() { // a limit would leave out the rest of a rollout
		retry += " --limit " + strings.Join(c.Targets.First, ",") // target names need no shell quoting
	}
	switch {
	case c.Reason == api.ReasonNoService:
		c.Message = "nobody runs this service"
		c.Advice = "Start the service, or give `muster up` its settings. Do so before the timeout, and the run continues."
		c.Command = "muster-" + s.action.Service.Name
		if s.Via != "" {
			c.Command += " -backend " + s.Via
		}
	case c.Reason == api.ReasonNoSlot:
		c.Advice, c.Command = "Fix the targets that are down. A retry takes them first, and then these:", "muster retry "+r.id
	case c.Reason == api.ReasonWorkerBusy:
		c.Advice = "The wait does not count against the timeout."
	case c.Reason == api.ReasonWorkerFault:
		c.Advice = "This is a bug in the worker, and the worker's log has the details. Check the targets, and then retry:"
		c.Command = retry
	case c.Reason == api.ReasonUnreachable && c.Status == api.Running:
		c.Advice, c.Command = "muster keeps trying to connect until the timeout. See what is wrong:", "muster doctor"
	case c.Reason == api.ReasonUnreachable || c.Reason == api.ReasonWorkerSilent:
		c.Advice, c.Command = "See what is wrong, and retry when it is fixed:", "muster doctor && "+retry
	case c.Reason == api.ReasonInvalid:
		c.Advice, c.Command = "If a secret or a setting was missing, add it, and then retry:", retry
	case c.Reason == api.ReasonOutcomeUnknown:
		c.Advice, c.Command = "Check whether the change was made. If it was not, or is safe to repeat, retry:", retry
	case c.Status == api.Failed:
		c.Advice, c.Command = "Fix the cause, and then retry:", retry
	case s.isEventWait():
		c.Message = cmp.Or(first.result.Message, "nobody has published its event")
		c.Advice = "To publish the event yourself:"
		c.Command = first.signalCommand()
	}
}

// correction returns the retry for a failure that the plan may have caused, or nil.
func (r *Run) correction(w *work) *api.Correction {
	s, reason, retry := w.stage, w.result.Reason, "muster retry "+r.id
	when := ""
	if !r.Finished() {
		when = " when the run has ended"
	}
	switch {
	case reason == api.ReasonTimeout:
		key, limit := "timeout", s.Timeout
		if s.TryTimeout > 0 && s.TryTimeout < s.Timeout {
			key, limit = "try_timeout", s.TryTimeout
		}
		longer := task.Span(max(2*limit, time.Minute))
		return &api.Correction{
			Advice:  fmt.Sprintf("If the %s of %s is too short, retry with a longer one%s:", key, task.Span(limit), when),
			Command: fmt.Sprintf("%s --set %s.%s=%s", retry, s.Name, key, longer),
		}
	case reason == api.ReasonInvalid || reason == api.ReasonMismatch || slices.Contains(s.action.PlanReasons, reason):
		return &api.Correction{
			Advice:  "If the plan is wrong, correct it, and retry" + when + ". The work that succeeded is kept:",
			Command: retry + " --plan PLAN",
		}
	}
	return nil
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
