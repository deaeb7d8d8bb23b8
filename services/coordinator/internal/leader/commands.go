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

	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// Published commands are carried out in order, but one command must not block the others. So there are two queues. Every
// command starts in the fast queue. A command that has to wait, such as a start that needs targets from a worker, moves
// to the slow queue. Later commands for the same run follow it there.
const (
	// maxSlowCommands is the length of the slow queue at which further starts are refused. The queue has extra room for
	// other commands.
	maxSlowCommands = 1024
	// slowRetryTimeout is how long a failing command in the slow queue is retried before it is refused.
	slowRetryTimeout = time.Minute
	// fastReadTimeout is how long a command in the fast queue may wait for the object store.
	fastReadTimeout = time.Second
)

// errMustWait moves a command to the slow queue.
var errMustWait = errors.New("the command must move to the slow queue")

// origin says who has sent the request or the published command that is being carried out. For a request, only by is set.
type origin struct {
	by       sender.Sender
	sequence uint64
	stored   time.Time
	slow     bool // the command is in the slow queue
}

// originOf returns the origin of a published command.
func (l *leader) originOf(m store.Message) origin {
	return origin{by: l.Senders.OfCommand(m.Subject), sequence: m.Sequence, stored: m.Stored}
}

// slowCommand describes a command in the slow queue. id and run are as in its envelope.
type slowCommand struct{ id, run, by string }

// command returns what a record says of the command that caused it.
func (o origin) command(verb, reason string) *api.Command {
	return &api.Command{By: o.by.Name, Verb: verb, Reason: reason}
}

// causedBy adds a command to a record, and returns the record. rec is nil for a command that changes nothing.
func causedBy(rec *core.Record, command *api.Command) *core.Record {
	if rec != nil {
		rec.Command = command
	}
	return rec
}

// isCommand tells a published command from a request.
func (o origin) isCommand() bool { return o.sequence != 0 }

// inFastQueue tells whether this is a command that must not wait, because other commands are queued behind it.
func (o origin) inFastQueue() bool { return o.isCommand() && !o.slow }

// readLimit returns the context for reading from the object store. It has a timeout only in the fast queue.
func (o origin) readLimit(ctx context.Context) (context.Context, context.CancelFunc) {
	if o.inFastQueue() {
		return context.WithTimeout(ctx, fastReadTimeout)
	}
	return context.WithCancel(ctx)
}

// markDone moves the cursor past a command. Call it in the same commit as the command's records, so that the command is
// carried out exactly once.
func (l *leader) markDone(from origin) {
	cursor := &l.journal.Cursor
	if i := slices.Index(cursor.Waiting, from.sequence); i >= 0 {
		cursor.Waiting = slices.Delete(cursor.Waiting, i, i+1)
		l.needsCommit = true
		delete(l.slowCommands, from.sequence)
	}
	if from.sequence > cursor.Commands {
		cursor.Commands, l.needsCommit = from.sequence, true
	}
}

// readCommands serves the fast queue. Runs make no decisions until it has read the commands that were stored before this
// term. So if a cancel was published during an outage, its run starts nothing more. Once those commands are read,
// readCommands calls ready.
func (l *leader) readCommands(ctx context.Context, cursor journal.Cursor, slow chan<- store.Message, ready func()) error {
	query := store.Query{Stream: api.StreamCommands, After: cursor.CommandsDone(), CaughtUp: func() error {
		defer ready()
		return l.tell(ctx, func() error {
			gone := func(sequence uint64) bool {
				_, queued := l.slowCommands[sequence]
				return !queued
			}
			l.journal.Cursor.Waiting = slices.DeleteFunc(l.journal.Cursor.Waiting, gone)
			l.deciding = true
			return nil
		})
	}}
	return store.Follow(ctx, l.JS, query, func(m store.Message) error {
		wasWaiting := slices.Contains(cursor.Waiting, m.Sequence)
		if m.Sequence <= cursor.Commands && !wasWaiting {
			return nil
		}
		from, named, v := l.originOf(m), readEnvelope(m.Data), l.verbFor(m.Subject)
		err := l.checkOrder(ctx, v, named.ID, named.Run)
		if err == nil && wasWaiting && v.slow {
			err = errMustWait
		} else if err == nil {
			err = l.carryOut(ctx, m, from)
		}
		if err == nil || isRefusal(err) {
			return l.finishCommand(ctx, m, from, err)
		}
		if len(slow) >= maxSlowCommands && v.slow && !wasWaiting {
			full := api.Errorf(api.CodeUnavailable, "%d commands are already queued; send this one again later", maxSlowCommands)
			return l.finishCommand(ctx, m, from, full)
		}
		waiting := slowCommand{id: named.ID, run: named.Run, by: from.by.Name}
		if err := l.tell(ctx, func() error { return l.markWaiting(m.Sequence, waiting) }); err != nil {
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

// checkOrder returns errMustWait if the slow queue holds an earlier command for one of the runs. An urgent command for a
// live run never waits.
func (l *leader) checkOrder(ctx context.Context, v verb, runs ...string) error {
	behind, err := ask(ctx, l, func() (bool, error) {
		return slices.ContainsFunc(runs, func(id string) bool {
			return l.hasSlowCommand(id) && (!v.urgent || l.runs[id] == nil)
		}), nil
	})
	if behind {
		return errMustWait
	}
	return err
}

// hasSlowCommand tells whether a command in the slow queue names a run.
func (l *leader) hasSlowCommand(id string) bool {
	for _, c := range l.slowCommands {
		if id != "" && (c.id == id || c.run == id) {
			return true
		}
	}
	return false
}

// queuedStart returns the sequence of the first command in the slow queue that would create a run, or 0.
func (l *leader) queuedStart(id string) (first uint64) {
	for sequence, c := range l.slowCommands {
		if id != "" && c.id == id && (first == 0 || sequence < first) {
			first = sequence
		}
	}
	return first
}

// markWaiting moves the cursor past a command, but lists the command as waiting, so that the next leader still carries
// it out.
func (l *leader) markWaiting(sequence uint64, c slowCommand) error {
	if cursor := &l.journal.Cursor; sequence > cursor.Commands {
		cursor.Commands = sequence
		cursor.Waiting = append(cursor.Waiting, sequence)
		l.needsCommit = true
	}
	l.slowCommands[sequence] = c
	return nil
}

// serveSlowQueue carries out the commands in the slow queue. A bus error would end the term. So if a command keeps
// failing within one term, the command itself is the cause, and it is refused.
func (l *leader) serveSlowQueue(ctx context.Context, slow <-chan store.Message) error {
	for {
		var m store.Message
		select {
		case <-ctx.Done():
			return ctx.Err()
		case m = <-slow:
		}
		var outcome error
		from, began := l.originOf(m), time.Now()
		from.slow = true
		err := store.Persist(ctx, func() error {
			outcome = l.carryOut(ctx, m, from)
			if outcome == nil || isRefusal(outcome) {
				return nil
			}
			if time.Since(began) < slowRetryTimeout {
				return outcome
			}
			outcome = api.Errorf(api.CodeUnavailable, "the command could not be carried out: %v", outcome)
			return nil
		}, func(error) {})
		if err == nil {
			err = l.finishCommand(ctx, m, from, outcome)
		}
		if err != nil {
			return err
		}
	}
}

// finishCommand publishes the refusal of a command, if outcome is one, and then moves the cursor past the command.
// The same commit records the refusal for the history.
func (l *leader) finishCommand(ctx context.Context, m store.Message, from origin, outcome error) error {
	if refusal, ok := errors.AsType[*api.Error](outcome); ok && ctx.Err() == nil {
		if err := l.refuse(ctx, m, refusal); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return l.tell(ctx, func() error {
		l.markDone(from)
		if outcome == nil {
			return nil
		}
		return l.recordRefusal(ctx, refusedEntry(l.verbFor(m.Subject), m.Data, from, outcome))
	})
}

func (l *leader) carryOut(ctx context.Context, m store.Message, from origin) error {
	_, err := l.perform(ctx, l.verbFor(m.Subject), m.Data, from)
	return err
}

// refuse publishes muster.event.command.refused.<the command's subject after muster.cmd>.
func (l *leader) refuse(ctx context.Context, m store.Message, why *api.Error) error {
	_, command := sender.Split(m.Subject)
	name := strings.TrimPrefix(command, "muster.cmd.")
	if api.CheckName(name) != nil {
		name = "unknown"
	}
	id := fmt.Sprintf("refused-%d-%d", m.Sequence, m.Stored.UnixNano())
	refusal := api.Refusal{Command: command, Sequence: m.Sequence, Error: why}
	event := api.NewEvent(id, Name, api.NounCommand, api.WhatRefused, name, refusal)
	event.Time = l.Clock.Now().UTC()
	body, _ := json.Marshal(event)
	l.Log.Warn().Str("command", name).Uint64("sequence", m.Sequence).Str("code", why.Code).Msg(why.Message)
	subject := api.EventSubject(api.NounCommand, api.WhatRefused, name)
	if _, err := l.JS.Publish(ctx, subject, body, jetstream.WithMsgID(id)); err != nil {
		return fmt.Errorf("publish the event that says command %s was refused: %w", name, err)
	}
	return nil
}
