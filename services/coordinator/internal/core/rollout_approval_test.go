package core_test

import (
	"slices"
	"testing"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

func TestNoTargetStartsWithoutTheApprovalThatItNeeds(t *testing.T) {
	cases := []string{
		"an approval of a start", "an approval of a batch", "a wait for approval", "a request that times out",
		"a request that an outage extends", "a request that a retry withdraws",
	}
	forRollouts(t, cases, func(tr *rolloutTrial) {
		tr.start(tr.nextID(), &core.Start{Plan: tr.planWithApprovals(), Check: tr.oneIn(12)})
		tr.finish(true)
		tr.retryAtRandom(tr.newest())
		tr.finish(true)
		tr.repairAndRetry()
	})
}

// planWithApprovals returns a random plan in which most stages ask.
func (tr *rolloutTrial) planWithApprovals() *plan.Plan {
	p := tr.parse(tr.rolloutPlan())
	for i := range p.Stages {
		s := &p.Stages[i]
		if s.Block != "" || tr.oneIn(5) {
			continue
		}
		if len(s.Serial) == 0 && tr.oneIn(2) {
			s.Serial = []plan.Batch{{Count: 1 + tr.IntN(2)}}
		}
		s.Approval = plan.Approval{Start: len(s.Serial) == 0 || tr.oneIn(3), Batches: len(s.Serial) > 0}
		if tr.oneIn(2) {
			s.Approval.Timeout = 5 * time.Minute
		}
	}
	return p
}

// twinRequest is a stage's latest request, with the number of batches that had ended when it opened.
type twinRequest struct {
	number, ended int
	until         time.Time
}

// needsApproval tells whether a target that has no other obstacle must wait for a person.
func (rt *rolloutTwin) needsApproval(s plan.Stage, target int) bool {
	ended, _ := rt.currentBatch(s)
	approvedAfter, approved := rt.approved[s.Name]
	if s.Approval.Batches && !slices.Contains(rt.batches(s)[0], target) {
		return !rt.check && (!approved || approvedAfter != ended)
	}
	return !rt.check && s.Approval.Start && !approved
}

func (rt *rolloutTwin) openRequest(s plan.Stage) (_ twinRequest, isOpen bool) {
	request, asked := rt.requests[s.Name]
	ended, _ := rt.currentBatch(s)
	isPending := func(t int) bool { return !rt.done(s, t) && !rt.inside(s, t) }
	return request, asked && rt.stop == "" && request.ended == ended && slices.ContainsFunc(s.Targets, isPending)
}

func (rt *rolloutTwin) approvalTimedOut(now time.Time) bool {
	return slices.ContainsFunc(rt.Stages, func(s plan.Stage) bool {
		request, isOpen := rt.openRequest(s)
		return isOpen && !request.until.IsZero() && !request.until.After(now)
	})
}

// judgeApprovals checks and applies what a record means for the requests. It comes before the rest of judge.
func (tr *rolloutTrial) judgeApprovals(rt *rolloutTwin, rec core.Record) {
	switch rec.Kind {
	case api.KindApproval:
		s := rt.stage(rec.Stage)
		waitsOnlyForThis := func(t int) bool { return rt.obstacle(s, t, rec.Time) == "" && rt.needsApproval(s, t) }
		tr.expect(slices.ContainsFunc(s.Targets, waitsOnlyForThis) && !rt.limitBreached(), "%s asks too early", s.Name)
		_, isOpen := rt.openRequest(s)
		tr.expect(!isOpen, "%s asks twice", s.Name)
		request := twinRequest{number: rec.Approval.Request}
		request.ended, _ = rt.currentBatch(s)
		if s.Approval.Timeout > 0 {
			request.until = rec.Time.Add(s.Approval.Timeout)
		}
		rt.requests[s.Name] = request
	case api.KindApproved:
		request, isOpen := rt.openRequest(rt.stage(rec.Stage))
		tr.expect(isOpen && request.number == rec.Approval.Request, "an approval of %s answers no open request", rec.Stage)
		rt.approved[rec.Stage] = request.ended
		delete(rt.requests, rec.Stage)
		tr.saw(map[bool]string{true: "an approval of a start", false: "an approval of a batch"}[rec.Approval.Batch == 0])
	case api.KindExtended:
		for stage, request := range rt.requests {
			if rec.Target == "" && !request.until.IsZero() {
				tr.saw("a request that an outage extends")
				request.until = request.until.Add(rec.By)
				rt.requests[stage] = request
			}
		}
	case api.KindRetried:
		if len(rt.requests) > 0 {
			tr.saw("a request that a retry withdraws")
		}
		clear(rt.requests)
		for _, ref := range rec.Reopened {
			delete(rt.approved, ref.Stage)
		}
	case api.KindStopping:
		if rt.approvalTimedOut(rec.Time) && rec.Status == api.Failed {
			tr.saw("a request that times out")
		}
	}
}

// approve answers one of the run's open requests, and tells whether there was one. It also tries every earlier number.
func (tr *rolloutTrial) approve(run *core.Run) bool {
	open := run.Approvals()
	if len(open) == 0 {
		return false
	}
	request, command := open[tr.IntN(len(open))], &api.Command{By: "operator"}
	for number := 1; number < request.Request; number++ {
		_, err := run.Approve(tr.now, request.Stage, number, command)
		tr.expect(err != nil, "request %d approves request %d", number, request.Request)
	}
	rec, err := run.Approve(tr.now, "", request.Request, command)
	tr.expect(err == nil, "an open request is refused: %v", err)
	tr.write(rec)
	return true
}
