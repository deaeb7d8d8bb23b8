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
)

// A stage asks for approval in place of starting a target, so a request opens only when nothing else holds the stage back.
// An approval holds for one run. A retry therefore asks again, and so does a stage whose work a live retry has reopened.

// For a while after an approval, the next one must give its request's number, because it may be meant for the request that
// has just been answered.
const (
	repeatWindow    = 5 * time.Second  // for the same user, who may have sent the command twice
	colleagueWindow = 15 * time.Minute // for another user, who may have been looking at the same canary
)

// runApprovals is what a run knows of its requests. They are numbered from 1, across all stages.
type runApprovals struct {
	requests int
	answers  map[int]api.Record // the approved records, by the request's number
	// planApproved is true once any request has been approved; see Start.Corrected.
	planApproved bool
}

// stageApprovals is what a stage knows of its own requests.
type stageApprovals struct {
	// request is the latest request, until it is answered or withdrawn. askedIn is the index of the batch that it is for.
	request *api.Approval
	askedIn int
	// approvedBatch is the number of the batch in which the latest approval was given, counted from 1. It is 0 if none was.
	approvedBatch int
	approvedAt    time.Time
	approvedBy    string
}

// needsApproval tells whether a person must approve before the work starts. A target that is down may start ahead of its
// own batch. It then counts as part of the current batch, so that its approval does not release a later batch.
func (r *Run) needsApproval(w *work) bool {
	s := w.stage
	switch {
	case r.start.Check || r.start.Simulated:
		return false
	case r.awaitsPlanApproval(), s.Approval.Start && s.approvedBatch == 0:
		return true
	}
	return s.Approval.Batches && w.batch > 0 && s.approvedBatch != s.batch+1
}

func (r *Run) awaitsPlanApproval() bool { return r.start.Corrected && !r.planApproved }

// openRequest returns the stage's request, or nil if there is none or nothing is left that it could release.
func (r *Run) openRequest(s *stage) *api.Approval {
	if r.isStopping() || r.breach != nil || s.askedIn != s.batch || s.tally.Unfinished == s.running {
		return nil
	}
	return s.request
}

// Approvals returns the requests that are open.
func (r *Run) Approvals() (open []api.Approval) {
	for _, s := range r.stages {
		if request := r.openRequest(s); request != nil {
			open = append(open, *request)
		}
	}
	return open
}

// askForApproval returns the record that opens a request.
func (r *Run) askForApproval(s *stage, now time.Time) *Record {
	request := &api.Approval{Stage: s.Name, Request: r.requests + 1, Since: now}
	request.Command = fmt.Sprintf("muster approve %s %s --request %d", r.id, s.Name, request.Request)
	what, targets := "the stage", s.tally.Unfinished-s.running
	if s.Approval.Batches {
		what, targets = fmt.Sprintf("batch %d of %d", s.batch+1, len(s.batches)), s.batches[s.batch].unfinished
		if s.batch > 0 {
			request.Batch = s.batch + 1
		}
	}
	if r.awaitsPlanApproval() {
		what = "the corrected plan, from " + what
	}
	request.Message = what + ", with " + english.Plural(targets, "target", "")
	if s.Approval.Timeout > 0 {
		request.Until = now.Add(s.Approval.Timeout)
	}
	if r.needsSecondPerson(s) {
		request.NotBy = r.start.Starters()
	}
	rec := r.record(api.KindApproval, now, nil)
	rec.Stage, rec.Message, rec.Approval = s.Name, request.Message, request
	return rec
}

// needsSecondPerson tells whether not_by_starter applies to the stage's request. A correction can affect any stage, so the
// strictest stage decides who may approve it.
func (r *Run) needsSecondPerson(s *stage) bool {
	return s.Approval.NotByStarter || (r.awaitsPlanApproval() && r.start.Plan.NeedsSecondPerson())
}

// FindRequest returns the open request that a user's approval would answer. stage and number may each be left out.
func (r *Run) FindRequest(now time.Time, stage string, number int, by string) (api.Approval, error) {
	if s := r.stageNamed(stage); s != nil && s.Block != "" {
		stage = s.Block
	} else if s == nil && stage != "" {
		return api.Approval{}, api.Errorf(api.CodeNotFound, "run %s has no stage %.80q", r.id, stage)
	}
	open := slices.DeleteFunc(r.Approvals(), func(a api.Approval) bool {
		return (stage != "" && a.Stage != stage) || (number != 0 && a.Request != number)
	})
	if len(open) != 1 {
		return api.Approval{}, r.explainNoRequest(stage, number, len(open))
	}
	for _, s := range r.stages {
		window, when := repeatWindow, "a moment ago"
		if s.approvedBy != by {
			window, when = colleagueWindow, "by "+cmp.Or(s.approvedBy, "another user")+" a short while ago"
		}
		if number == 0 && (stage == "" || stage == s.Name) && now.Sub(s.approvedAt).Abs() < window {
			return api.Approval{}, api.Errorf(api.CodeConflict, "run %s was approved %s, and now waits for %s. "+
				"To approve that too, give the request's number: %s", r.id, when, open[0].Message, open[0].Command)
		}
	}
	return open[0], nil
}

// explainNoRequest says why an approval does not match exactly one request, and lists those that are open.
func (r *Run) explainNoRequest(stage string, number, matches int) error {
	code, text := api.CodeConflict, "run "+r.id+" is not waiting for approval"
	switch answer, answered := r.answers[number]; {
	case matches > 1:
		code, text = api.CodeBadRequest, "several stages of run "+r.id+" are waiting, so name one"
	case answered:
		text = fmt.Sprintf("request %d of run %s has been approved already", number, r.id)
		if answer.Command.By != "" {
			text += ", by " + answer.Command.By
		}
	case number != 0:
		text = fmt.Sprintf("request %d of run %s is not open", number, r.id)
	}
	if stage != "" && number == 0 {
		text += " in stage " + stage
	}
	lines := []string{text}
	for _, open := range r.Approvals() {
		lines = append(lines, "To approve "+open.Message+": "+open.Command)
	}
	return api.Errorf(code, "%s", strings.Join(lines, ". "))
}

// Approve returns the record that answers an open request. The caller has checked the user's role.
func (r *Run) Approve(now time.Time, stage string, number int, command *api.Command) (*Record, error) {
	request, err := r.FindRequest(now, stage, number, command.By)
	if err != nil {
		return nil, err
	}
	switch s := r.stageNamed(request.Stage); {
	case command.By == "" && r.needsSecondPerson(s):
		return nil, api.Errorf(api.CodeNotAllowed, "the plan has not_by_starter, so only a named user can approve, "+
			"and this NATS server does not tell muster who you are")
	case slices.Contains(request.NotBy, command.By):
		return nil, api.Errorf(api.CodeNotAllowed, "the plan has not_by_starter, and %s started run %s or a run that it "+
			"retries. Another operator must approve", command.By, r.id)
	}
	rec := r.record(api.KindApproved, now, nil)
	rec.Stage, rec.Message, rec.Approval, rec.Command = request.Stage, request.Message, &request, command
	return rec, nil
}

func (r *Run) applyRequest(s *stage, request api.Approval) {
	r.requests, s.request, s.askedIn = request.Request, &request, s.batch
}

func (r *Run) applyApproval(s *stage, rec api.Record) {
	if r.answers == nil {
		r.answers = map[int]api.Record{}
	}
	r.answers[rec.Approval.Request], r.planApproved = rec, true
	s.request, s.approvedBatch, s.approvedAt, s.approvedBy = nil, s.batch+1, rec.Time, rec.Command.By
}

// withdrawRequests is for a live retry, after which a stage may have to wait for other things first.
func (r *Run) withdrawRequests() {
	for _, s := range r.stages {
		s.request = nil
	}
}

// approvalDeadline returns when the stage's open request times out, or zero.
func (r *Run) approvalDeadline(s *stage) time.Time {
	if request := r.openRequest(s); request != nil {
		return request.Until
	}
	return time.Time{}
}

// checkApprovalTimeouts returns the record that stops the run because a request has timed out, or nil.
func (r *Run) checkApprovalTimeouts(now time.Time) *Record {
	for _, s := range r.stages {
		if until := r.approvalDeadline(s); !until.IsZero() && !until.After(now) {
			rec := r.stopRecord(now, api.Failed, fmt.Sprintf("stage %s: no approval came within %s for %s",
				s.Name, task.Span(s.Approval.Timeout), s.request.Message))
			rec.Stage = s.Name
			return rec
		}
	}
	return nil
}

// describeApproval says where the stage asks in a real run. It returns "" for a stage without approval.
func (s *stage) describeApproval() string {
	var places []string
	if s.Approval.Start {
		places = append(places, "before it starts")
	}
	switch n := len(s.batches); {
	case !s.Approval.Batches:
	case n == 2:
		places = append(places, "before batch 2 of 2")
	case n > 2:
		places = append(places, fmt.Sprintf("before each of batches 2 to %d", n))
	case !s.Approval.Start:
		return "never, because it has no second batch"
	}
	return strings.Join(places, ", and ")
}

// checkApprovalsKept refuses a corrected plan that asks for less than the finished run's plan.
func (r *Run) checkApprovalsKept(finished *Run) error {
	for _, old := range finished.stages {
		if s := r.stageNamed(old.Name); old.Approval.Asks() && (s == nil || !s.Approval.Covers(old.Approval)) {
			return api.Errorf(api.CodeBadPlan, "stage %s needs approval, and a correction cannot remove or weaken that. "+
				"Keep the stage's name and its approval, or start a new run", old.Name)
		}
	}
	return nil
}
