package leader

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// cancel stops a run, and returns its id. A request also ends the tries of workers that are not running. A published
// command leaves those tries open, because it may be read while the workers are still starting up.
func (l *leader) cancel(ctx context.Context, request api.CancelRequest, from origin) (id string, _ error) {
	id = request.Run
	if !from.isCommand() {
		if err := l.cancelQueued(ctx, request, from.by); err != nil {
			return "", err
		}
	}
	report, err := l.report(ctx, id)
	if err != nil {
		return "", err
	}
	return id, l.tell(ctx, func() error {
		run, err := l.find(id)
		if run == nil {
			return err // a finished run keeps its verdict
		}
		l.markDone(from)
		now := l.moment().Now
		rec := causedBy(run.Cancel(now, request.Now), from.command(api.VerbCancel, request.Reason))
		if rec != nil && rec.Message == core.CancelledOnRequest && from.by.Name != "" {
			rec.Message += " by " + from.by.Name
		}
		if err := l.write(ctx, run, rec); err != nil || from.isCommand() {
			return err
		}
		return l.writeAll(ctx, run, run.Abandon(now, report.Missing)...)
	})
}

// cancelID begins the message id of a queued cancel. It is random, because a user who published a command with the same
// id first would have NATS drop the cancel as a repeat.
var cancelID = rand.Text()

// cancelQueued handles a run whose start command is still in the slow queue. It publishes a cancel command to follow
// that start, and returns an error that makes the client ask again. For any other run it returns nil.
func (l *leader) cancelQueued(ctx context.Context, request api.CancelRequest, by sender.Sender) error {
	id := request.Run
	start, err := ask(ctx, l, func() (uint64, error) {
		if _, err := l.find(id); errors.Is(err, &api.Error{Code: api.CodeNotFound}) {
			return l.queuedStart(id), nil
		}
		return 0, nil
	})
	if err != nil || start == 0 {
		return err
	}
	body, _ := json.Marshal(request) // cannot fail: it holds only plain values
	subject, once := by.Stamp(api.CommandCancel), fmt.Sprintf("%s-%d-%s-%t", cancelID, start, by.Name, request.Now)
	if _, err := l.JS.Publish(ctx, subject, body, jetstream.WithMsgID(once)); err != nil {
		return fmt.Errorf("queue a cancel: %w", err)
	}
	return api.Errorf(api.CodeUnavailable, "run %.80q is still queued; it is cancelled as it starts", id)
}
