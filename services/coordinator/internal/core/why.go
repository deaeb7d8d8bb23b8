package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

const (
	mostCauses = 20
	mostNames  = 20
	atWork     = "at work"
)

// workersTroubles are the reasons that lie with a worker or its backend, and not with a target.
var workersTroubles = []string{
	api.ReasonNoService, api.ReasonUnreachable, api.ReasonWorkerSilent, api.ReasonWorkerBusy, api.ReasonWorkerFault,
}

// trouble is what several works may have in common.
type trouble struct {
	status          api.Status
	reason, subject string
	stage           *stage // nil where it is a service's or a backend's, which spans the stages
	message         string // with the target's own name and address taken out
}

// Why explains the run. absent are the services that nobody runs.
func (r *Run) Why(absent []string) *api.Why {
	report := r.Report()
	why := &api.Why{Run: r.id, Status: report.Status, Message: report.Message, Causes: []api.Cause{}, Gates: []api.Gate{}}
	var troubles []trouble
	sufferers := map[trouble][]*work{}
	for _, s := range r.stages {
		for _, w := range s.works {
			if t, ok := w.trouble(absent); ok {
				if sufferers[t] = append(sufferers[t], w); len(sufferers[t]) == 1 {
					troubles = append(troubles, t)
				}
			}
		}
		if !s.gate && r.stop == nil && !r.Finished() {
			why.Gates = append(why.Gates, r.explainGate(s))
		}
	}
	slices.SortStableFunc(troubles, func(a, b trouble) int { return r.urgency(a) - r.urgency(b) })
	why.MoreCauses = max(len(troubles)-mostCauses, 0)
	for _, t := range troubles[:len(troubles)-why.MoreCauses] {
		why.Causes = append(why.Causes, r.cause(t, sufferers[t]))
	}
	return why
}

// trouble tells what a work suffers from in its own right. What follows from another's trouble is none.
func (w *work) trouble(absent []string) (trouble, bool) {
	s := w.stage
	t := trouble{status: w.result.Status, reason: w.result.Reason}
	switch {
	case t.status == api.Running && slices.Contains(absent, s.worker()):
		t.reason = api.ReasonNoService
	case t.status == api.Running || (t.status == api.Pending && w.result.Message != ""):
		t.status, t.reason = api.Running, w.hindrance
	case !w.lost() || !w.failedItself():
		return t, false
	}
	switch {
	case t.reason == api.ReasonUnreachable && s.action.NeedsParent:
		t.subject = w.target.Parent
	case slices.Contains(workersTroubles, t.reason):
		t.subject = s.worker()
	default:
		t.stage, t.message = s, strings.ReplaceAll(w.result.Message, w.target.Name, "")
		if address := w.target.address(); address != "" {
			t.message = strings.ReplaceAll(t.message, address, "")
		}
	}
	return t, true
}

// urgency puts first what keeps muster from working at all, then what stopped the run, then other losses, then waits.
func (r *Run) urgency(t trouble) int {
	return slices.Index([]bool{
		t.reason == api.ReasonNoService,
		t.stage == nil,
		t.status == api.Failed && r.stop != nil && r.stop.Stage == t.stage.Name,
		t.status == api.Failed,
		t.message != "",
		true,
	}, true)
}

func (r *Run) cause(t trouble, works []*work) api.Cause {
	first := works[0]
	c := api.Cause{Status: t.status, Reason: t.reason, Stage: first.stage.Name, Subject: t.subject}
	c.Message = cmp.Or(first.result.Message, atWork)
	counted := map[*target]bool{}
	name := func(names *api.Names, t *target) {
		if !counted[t] {
			if counted[t], names.Count = true, names.Count+1; len(names.First) < mostNames {
				names.First = append(names.First, t.Name)
			}
		}
	}
	for _, w := range works {
		name(&c.Targets, w.target)
	}
	for _, w := range works {
		for child := range w.target.family {
			if child.followsFrom(w) {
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
	return c
}

// followsFrom tells whether a child has failed, or has yet to start, because of a parent's work. One that the run's
// stop skipped has not been lost.
func (t *target) followsFrom(parent *work) bool {
	return slices.ContainsFunc(t.works, func(w *work) bool {
		follows := w.result.Status == api.Pending || w.result.Reason == api.ReasonParentFailed
		return follows && w.stage.earlier[parent.stage.index]
	})
}

func (r *Run) advise(c *api.Cause, first *work) {
	s, retry := first.stage, "muster retry "+r.id
	if c.Targets.Count <= 3 {
		retry += " --limit " + strings.Join(c.Targets.First, ",") // a name holds nothing that a shell reads
	}
	switch {
	case c.Reason == api.ReasonNoService:
		c.Message = "nobody runs this service"
		c.Advice = "Start it, or give `muster up` its settings. The work goes on by itself if it comes in time."
		if c.Command = "muster-" + s.action.Service.Name; s.Via != "" {
			c.Command += " -backend " + s.Via
		}
	case c.Reason == api.ReasonWorkerBusy:
		c.Advice = "The wait does not count against the timeout."
	case c.Reason == api.ReasonWorkerFault:
		c.Advice = "This is a fault in muster, and the service's log has the details. Check the targets, and then retry:"
		c.Command = retry
	case c.Reason == api.ReasonUnreachable && c.Status == api.Running:
		c.Advice, c.Command = "muster keeps asking until the timeout. See what is wrong:", "muster doctor"
	case c.Reason == api.ReasonUnreachable || c.Reason == api.ReasonWorkerSilent:
		c.Advice, c.Command = "See what is wrong, and retry when that is mended:", "muster doctor && "+retry
	case c.Reason == api.ReasonInvalid:
		c.Advice, c.Command = "Correct the plan and run it anew or, if a secret was missing, retry:", retry
	case c.Reason == api.ReasonOutcomeUnknown:
		c.Advice, c.Command = "Find out whether it has happened. If it has not, or may happen again:", retry
	case c.Status == api.Failed:
		c.Advice, c.Command = "When that is mended:", retry
	case s.Action == action.EventWait.Name:
		c.Message = strings.Replace(c.Message, atWork, "nobody has published its event", 1)
		c.Advice = "To say that it has happened:"
		c.Command = first.signalCommand()
	}
}

func (r *Run) explainGate(s *stage) api.Gate {
	gate := api.Gate{Stage: s.Name}
	if earlier := r.shutGate(s); earlier != nil {
		gate.After, gate.Message = earlier.Name, "opens after the gate of "+earlier.Name
		return gate
	}
	short := func(b *api.Budget) int { return b.Unfinished - b.Left() }
	for _, c := range slices.Concat(s.batches, slices.Concat(s.limits...)) {
		if c.unsafe {
			if b := c.budget(s); gate.Budget == nil || short(&b) > short(gate.Budget) {
				gate.Budget = &b
			}
		}
	}
	if gate.Budget == nil && !threshold.Safe(threshold.MaxPercent(r.start.Plan.MaxLost), s.exposure) {
		gate.Budget = r.lossBudget(s.exposure)
	}
	b := gate.Budget
	if b == nil || s.Barrier {
		gate.Budget = nil
		gate.Message = fmt.Sprintf("is a barrier, and opens when its %d unfinished have finished", s.tally.Unfinished)
		return gate
	}
	gate.Message = fmt.Sprintf("opens when %d more of the %d unfinished %s succeeded (%s%d of %d %s may fail, and %d did)",
		short(b), b.Unfinished, english.PluralWord(short(b), "has", "have"),
		strings.TrimPrefix(b.Scope+": ", ": "), b.Allowed, b.Total, b.Counts, b.Failed)
	return gate
}
