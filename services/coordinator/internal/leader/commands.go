package leader

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// origin is the published command that a change comes from. A request has the zero origin.
type origin struct {
	sequence uint64
	stored   time.Time
}

// take moves the cursor past the command, for the same commit as what the command did. So it is carried out once.
func (l *leader) take(from origin) {
	if from.sequence > l.journal.Cursor.Commands {
		l.journal.Cursor.Commands, l.moved = from.sequence, true
	}
}

// readCommands carries out commands in order. Those that were waiting come before any decision, so that a cancel
// which was published during an outage lets nothing more start.
func (l *leader) readCommands(ctx context.Context, after uint64) error {
	query := store.Query{Stream: api.StreamCommands, After: after, CaughtUp: func() error {
		return l.tell(ctx, func() error {
			l.deciding = true
			return nil
		})
	}}
	return store.Follow(ctx, l.JS, query, func(m store.Message) error {
		from := origin{m.Sequence, m.Stored}
		err := l.carryOut(ctx, m, from)
		if refusal, ok := errors.AsType[*api.Error](err); ok && ctx.Err() == nil {
			err = l.refuse(ctx, m, refusal)
		}
		if err != nil {
			return err
		}
		return l.tell(ctx, func() error {
			l.take(from)
			return nil
		})
	})
}

func (l *leader) carryOut(ctx context.Context, m store.Message, from origin) (err error) {
	switch m.Subject {
	case api.CommandStart:
		_, err = l.start(ctx, m.Data, from)
	case api.CommandRetry:
		var request api.RetryRequest
		if request, err = bus.Decode[api.RetryRequest](m.Data); err == nil {
			_, err = l.retry(ctx, request, from)
		}
	case api.CommandCancel:
		var request api.RunRequest
		if request, err = bus.Decode[api.RunRequest](m.Data); err == nil {
			err = l.cancel(ctx, request.Run, from)
		}
	default:
		err = api.Errorf(api.CodeBadRequest, "the commands are muster.cmd.run.start, .retry and .cancel")
	}
	return err
}

// refuse publishes muster.event.command.refused.<the command's subject after muster.cmd>.
func (l *leader) refuse(ctx context.Context, m store.Message, why *api.Error) error {
	name := strings.TrimPrefix(m.Subject, "muster.cmd.")
	if api.CheckName(name) != nil {
		name = "unknown"
	}
	id := fmt.Sprintf("refused-%d-%d", m.Sequence, m.Stored.UnixNano())
	refusal := api.Refusal{Command: m.Subject, Sequence: m.Sequence, Error: why}
	event := api.NewEvent(id, Name, api.NounCommand, api.WhatRefused, name, refusal)
	event.Time = l.Clock.Now().UTC()
	body, _ := json.Marshal(event)
	l.Log.Warn().Str("command", name).Uint64("sequence", m.Sequence).Str("code", why.Code).Msg(why.Message)
	subject := api.EventSubject(api.NounCommand, api.WhatRefused, name)
	if _, err := l.JS.Publish(ctx, subject, body, jetstream.WithMsgID(id)); err != nil {
		return fmt.Errorf("publish a refusal: %w", err)
	}
	return nil
}

// cancel stops a run. A request also gives up on the workers that nobody runs. A command does not, because it may be
// taken just as everything is starting up.
func (l *leader) cancel(ctx context.Context, id string, from origin) error {
	report, err := l.report(ctx, id)
	if err != nil {
		return err
	}
	return l.tell(ctx, func() error {
		run, err := l.find(id)
		if run == nil {
			return err // a finished run keeps its verdict
		}
		l.take(from)
		now := l.moment().Now
		if err := l.write(ctx, run, run.Cancel(now)); err != nil || from.sequence != 0 {
			return err
		}
		return l.writeAll(ctx, run, run.Abandon(now, report.Missing))
	})
}

// retry reopens work in a run that is under way, and otherwise starts a sequel.
func (l *leader) retry(ctx context.Context, request api.RetryRequest, from origin) (*api.Started, error) {
	inRun, err := ask(ctx, l, func() (bool, error) {
		run, err := l.find(request.Run)
		if run == nil {
			return false, err
		}
		if l.Leads == nil {
			return true, api.Errorf(api.CodeConflict, "this store is open only for reading")
		}
		rec, err := run.Retry(l.moment().Now, request.Limit, request.From)
		if err == nil {
			err = l.admit(run.RoomFor(rec.Reopened))
		}
		if err == nil {
			err = l.write(ctx, run, rec)
		}
		if err == nil {
			l.take(from)
		}
		return true, err
	})
	if err != nil || inRun {
		return &api.Started{Run: request.Run}, err
	}
	run, err := l.load(ctx, request.Run)
	if err != nil {
		return nil, err
	}
	start, err := run.Sequel(request.Limit, request.From)
	if err != nil {
		return nil, err
	}
	start.Digest = digest(run.Start().UID, request.Limit, request.From)
	return l.begin(ctx, request.ID, start, from)
}
