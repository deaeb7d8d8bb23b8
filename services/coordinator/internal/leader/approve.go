package leader

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// approve answers a run's open request for approval, and returns the run's id.
func (l *leader) approve(ctx context.Context, request api.ApproveRequest, from origin) (string, error) {
	if from.by != (sender.Sender{}) && from.by.Role != sender.Operator {
		return "", api.Errorf(api.CodeNotAllowed, "only an operator can approve, and this user has the role %s", from.by.Role)
	}
	open, err := ask(ctx, l, func() (api.Approval, error) {
		run, err := l.findToApprove(request.Run)
		if err != nil {
			return api.Approval{}, err
		}
		return run.FindRequest(l.moment().Now, request.Stage, request.Request, from.by.Name)
	})
	if err == nil && from.isCommand() {
		err = l.checkAskedFirst(ctx, request.Run, open, from)
	}
	if err != nil {
		return "", err
	}
	return request.Run, l.tell(ctx, func() error {
		run, err := l.findToApprove(request.Run)
		if err != nil {
			return err
		}
		rec, err := run.Approve(l.moment().Now, open.Stage, open.Request, from.command(api.VerbApprove, request.Reason))
		if err != nil {
			return err
		}
		l.markDone(from)
		return l.write(ctx, run, rec)
	})
}

// findToApprove returns a live run. It does not follow the line of retries: an approval is for the run that it names.
func (l *leader) findToApprove(id string) (*liveRun, error) {
	run, err := l.find(id)
	if run != nil || err != nil {
		return run, err
	}
	if newest := l.newest(id); newest != id {
		return nil, api.Errorf(api.CodeConflict, "run %s has ended, so there is nothing to approve. Its newest retry is run %s",
			id, newest)
	}
	return nil, api.Errorf(api.CodeConflict, "run %s has ended, so there is nothing to approve", id)
}

// checkAskedFirst refuses a published command that was stored before the request's record. Both times come from NATS, so
// the coordinator's clock does not matter.
func (l *leader) checkAskedFirst(ctx context.Context, run string, open api.Approval, from origin) error {
	ctx, cancel := from.readLimit(ctx)
	defer cancel()
	log, err := l.JS.Stream(ctx, api.StreamLog)
	if err != nil {
		return fmt.Errorf("open the log: %w", err)
	}
	stored, err := log.GetLastMsgForSubject(ctx, api.Record{Run: run, Kind: api.KindApproval, Stage: open.Stage}.Subject())
	if err != nil {
		return fmt.Errorf("read the request for approval: %w", err)
	}
	var rec api.Record
	if json.Unmarshal(stored.Data, &rec) != nil || rec.Approval == nil || rec.Approval.Request < open.Request {
		return fmt.Errorf("request %d of run %s cannot be read yet", open.Request, run) // a replica may lag
	}
	if !from.stored.After(stored.Time) {
		return api.Errorf(api.CodeConflict, "this command was published before run %s asked to approve %s. "+
			"An approval is not kept for later", run, open.Message)
	}
	return nil
}

// checkApprovable refuses a new run that nobody could ever approve.
func (l *leader) checkApprovable(start *core.Start) error {
	if l.OneUser && !start.Check && start.Plan.NeedsSecondPerson() {
		return api.Errorf(api.CodeBadPlan, "the plan has not_by_starter, but a run without a server has only one user, "+
			"so nobody could approve it. Start `muster up` and add users, or leave not_by_starter out")
	}
	return nil
}
