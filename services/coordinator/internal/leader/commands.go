package leader

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// Commands are carried out in order, but none may hold up the rest. So a command that must wait, as for a source's
// answer, moves to a second queue. Later commands for the same run follow it there.
const (
	// slowQueue is how many commands may wait before a start that would have to is refused. Others get room beyond that.
	slowQueue = 1024
	// slowPatience is how long a command in that queue is tried again before it is refused.
	slowPatience = time.Minute
	// quickRead is how long the first queue waits for an object.
	quickRead = time.Second
)

var errMustWait = errors.New("the command must wait")

// origin is the published command that a change comes from. A request has the zero origin.
type origin struct {
	sequence uint64
	stored   time.Time
	slow     bool // it is in the second queue
}

// isCommand tells a published command from a request.
func (o origin) isCommand() bool { return o.sequence != 0 }

// hurried tells whether other commands are waiting for this one.
func (o origin) hurried() bool { return o.isCommand() && !o.slow }

// readLimit bounds the reading of an object that a command names.
func (o origin) readLimit(ctx context.Context) (context.Context, context.CancelFunc) {
	if o.hurried() {
		return context.WithTimeout(ctx, quickRead)
	}
	return context.WithCancel(ctx)
}

// take moves the cursor past the command, for the same commit as what the command did. So it is carried out once.
func (l *leader) take(from origin) {
	cursor := &l.journal.Cursor
	if i := slices.Index(cursor.Waiting, from.sequence); i >= 0 {
		cursor.Waiting, l.moved = slices.Delete(cursor.Waiting, i, i+1), true
		delete(l.waiting, from.sequence)
	}
	if from.sequence > cursor.Commands {
		cursor.Commands, l.moved = from.sequence, true
	}
}

// readCommands takes each command once. Those that were waiting come before any decision, so that a cancel which was
// published during an outage lets nothing more start. Then it calls ready.
func (l *leader) readCommands(ctx context.Context, cursor journal.Cursor, slow chan<- store.Message, ready func()) error {
	query := store.Query{Stream: api.StreamCommands, After: cursor.CommandsDone(), CaughtUp: func() error {
		defer ready()
		return l.tell(ctx, func() error {
			gone := func(sequence uint64) bool { return l.waiting[sequence] == nil }
			l.journal.Cursor.Waiting, l.deciding = slices.DeleteFunc(l.journal.Cursor.Waiting, gone), true
			return nil
		})
	}}
	return store.Follow(ctx, l.JS, query, func(m store.Message) error {
		wasWaiting := slices.Contains(cursor.Waiting, m.Sequence)
		if m.Sequence <= cursor.Commands && !wasWaiting {
			return nil
		}
		from, runs := origin{sequence: m.Sequence, stored: m.Stored}, runsNamed(m)
		v := l.verbFor(m.Subject)
		err := l.checkTurn(ctx, v, runs)
		if err == nil && wasWaiting && v.slow {
			err = errMustWait
		} else if err == nil {
			err = l.carryOut(ctx, m, from)
		}
		if err == nil || isRefusal(err) {
			return l.settle(ctx, m, from, err)
		}
		if len(slow) >= slowQueue && v.slow && !wasWaiting {
			return l.settle(ctx, m, from, api.Errorf(api.CodeUnavailable, "%d commands are waiting already", slowQueue))
		}
		if err := l.tell(ctx, func() error { return l.postpone(m.Sequence, runs) }); err != nil {
			return err
		}
		select {
		case slow <- m:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// runsNamed returns the ids in a command, either of which may be empty.
func runsNamed(m store.Message) []string {
	var named struct{ ID, Run string }
	_ = json.Unmarshal(textfile.Decode(m.Data), &named) // a bare plan names none
	return []string{named.ID, named.Run}
}

// checkTurn returns errMustWait for a command that follows one in the second queue. A cancel of a run that is under way
// follows none.
func (l *leader) checkTurn(ctx context.Context, v verb, runs []string) error {
	behind, err := ask(ctx, l, func() (bool, error) {
		return slices.ContainsFunc(runs, func(id string) bool {
			return l.isAwaited(id) && (!v.urgent || l.runs[id] == nil)
		}), nil
	})
	if behind {
		return errMustWait
	}
	return err
}

// isAwaited tells whether a command in the second queue names a run.
func (l *leader) isAwaited(id string) bool {
	for _, runs := range l.waiting {
		if id != "" && slices.Contains(runs, id) {
			return true
		}
	}
	return false
}

func (l *leader) postpone(sequence uint64, runs []string) error {
	if cursor := &l.journal.Cursor; sequence > cursor.Commands {
		cursor.Commands, cursor.Waiting, l.moved = sequence, append(cursor.Waiting, sequence), true
	}
	l.waiting[sequence] = runs
	return nil
}

// carryOutSlowly serves the second queue. A fault of the bus ends the term, so a command that keeps failing within one
// term is at fault itself.
func (l *leader) carryOutSlowly(ctx context.Context, slow <-chan store.Message) error {
	for {
		var m store.Message
		select {
		case <-ctx.Done():
			return ctx.Err()
		case m = <-slow:
		}
		var outcome error
		from, began := origin{sequence: m.Sequence, stored: m.Stored, slow: true}, time.Now()
		err := store.Persist(ctx, func() error {
			if outcome = l.carryOut(ctx, m, from); outcome == nil || isRefusal(outcome) {
				return nil
			}
			if time.Since(began) < slowPatience {
				return outcome
			}
			outcome = api.Errorf(api.CodeUnavailable, "the command could not be carried out: %v", outcome)
			return nil
		}, func(error) {})
		if err == nil {
			err = l.settle(ctx, m, from, outcome)
		}
		if err != nil {
			return err
		}
	}
}

// settle passes a command that has been carried out or refused.
func (l *leader) settle(ctx context.Context, m store.Message, from origin, outcome error) error {
	if refusal, ok := errors.AsType[*api.Error](outcome); ok && ctx.Err() == nil {
		if err := l.refuse(ctx, m, refusal); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return l.tell(ctx, func() error {
		l.take(from)
		return nil
	})
}

func (l *leader) carryOut(ctx context.Context, m store.Message, from origin) (err error) {
	defer l.refuseOnPanic(&err)
	_, err = l.verbFor(m.Subject).handle(ctx, m.Data, from)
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
