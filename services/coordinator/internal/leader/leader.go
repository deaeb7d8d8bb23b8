// Package leader is one term of a coordinator's leadership: a replay of the log, then one loop that serves all runs.
//
// The loop alone touches the runs. It takes inputs, gives each run a turn to decide, and commits; a request is answered
// only after the commit that follows it. Any error ends the term, and the next one starts again from the log.
package leader

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/fleet"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// Name is the coordinator's name on the bus.
const Name = "coordinator"

// turn is how many decisions a run may make before the loop takes inputs again. So a run that is opening 100,000 tries
// holds up no other run, no request, and no failure of its own that should stop it.
const turn = store.BatchMessages

// Config is what a term needs.
type Config struct {
	JS            jetstream.JetStream
	Clock         clockwork.Clock
	Log           zerolog.Logger
	Grace, Retain time.Duration
	Simulated     bool
	// Leads tells whether the lease still holds. Without it the term only answers questions.
	Leads func() bool
}

type leader struct {
	Config
	fleet  *fleet.View
	calls  chan call
	events chan store.Message
	// recent is the finished run that was last needed, since a report is read page by page.
	recent atomic.Pointer[core.Run]

	// The rest belongs to the loop.
	journal   *journal.Journal
	locks     core.Locks
	live      []*liveRun // oldest first
	runs      map[string]*liveRun
	finished  map[string]core.Record // their last records
	deciding  bool                   // not until the commands that were waiting have been taken
	undecided bool                   // a run has used up its turn
	moved     bool                   // the cursor has passed a command that left no record
	answering []call
	hearing   hearing
	swept     uint64 // the end of the log at the last sweep
}

type liveRun struct {
	*core.Run
	first uint64 // none of its messages is before this sequence
	ended chan struct{}
}

// Lead serves until ctx ends or something fails.
func Lead(ctx context.Context, cfg Config) error {
	l := &leader{
		Config: cfg, fleet: fleet.New(), calls: make(chan call, turn), events: make(chan store.Message, turn),
		runs: map[string]*liveRun{}, finished: map[string]core.Record{},
	}
	if err := l.replay(ctx); err != nil {
		return err
	}
	cursor := l.journal.Cursor
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return l.loop(ctx) })
	g.Go(func() error { return l.fleet.Follow(ctx, l.JS) })
	g.Go(func() error { return bus.Serve(ctx, l.JS.Conn(), Name, l.handlers()) })
	if l.Leads != nil {
		g.Go(func() error { return l.readEvents(ctx, cursor.Events) })
		g.Go(func() error { return l.readCommands(ctx, cursor.Commands) })
		g.Go(func() error { return l.sweepRegularly(ctx) })
	}
	return g.Wait()
}

func (l *leader) replay(ctx context.Context) (err error) {
	host, _ := os.Hostname()
	if l.journal, err = journal.Open(ctx, l.JS, fmt.Sprintf("%s/%d", host, os.Getpid())); err != nil {
		return err
	}
	if l.Leads != nil {
		if err := l.commit(ctx); err != nil {
			return err
		}
	}
	live, finished, err := l.journal.Runs(ctx)
	if err != nil {
		return err
	}
	for _, rec := range finished {
		l.finished[rec.Run] = rec
	}
	for _, id := range live {
		run, first, err := journal.Replay(ctx, l.JS, id, &l.locks)
		if err != nil {
			return err
		}
		l.adopt(run, first)
	}
	slices.SortFunc(l.live, func(a, b *liveRun) int { return int(a.first) - int(b.first) })
	return nil
}

func (l *leader) adopt(run *core.Run, first uint64) *liveRun {
	live := &liveRun{Run: run, first: first, ended: make(chan struct{})}
	l.live, l.runs[run.ID()] = append(l.live, live), live
	return live
}

func (l *leader) loop(ctx context.Context) error {
	if err := l.probe(ctx); err != nil {
		return err
	}
	for {
		if err := l.takeInputs(ctx); err != nil {
			return err
		}
		if err := l.decide(ctx); err != nil {
			return err
		}
		if l.undecided && len(l.answering) == 0 {
			continue // the next turn fills the commit
		}
		if l.journal.Dirty() || l.moved {
			if err := l.commit(ctx); err != nil {
				return err
			}
		}
		for _, c := range l.answering {
			close(c.done)
		}
		l.answering = nil
	}
}

// takeInputs waits for one input, unless a run has more to decide. Then it takes the events that have queued up,
// so that they share a commit.
func (l *leader) takeInputs(ctx context.Context) (err error) {
	var ring <-chan time.Time
	if at := l.alarm(); !at.IsZero() {
		timer := l.Clock.NewTimer(l.Clock.Until(at))
		defer timer.Stop()
		ring = timer.Chan()
	}
	goOn := make(chan struct{})
	if l.undecided {
		close(goOn)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-goOn:
	case <-ring:
		err = l.probe(ctx)
	case m := <-l.events:
		err = l.hear(ctx, m)
	case c := <-l.calls:
		err = l.serve(c)
	}
	// A busy turn is long, and select may pass a call over many times.
	for n := len(l.calls); l.undecided && n > 0 && err == nil; n-- {
		err = l.serve(<-l.calls)
	}
	for n := len(l.events); n > 0 && err == nil; n-- {
		err = l.hear(ctx, <-l.events)
	}
	return err
}

func (l *leader) serve(c call) error {
	l.answering = append(l.answering, c)
	return c.run()
}

func (l *leader) moment() core.Moment {
	used, size := l.committed()
	return core.Moment{
		Now: l.Clock.Now().UTC(), Since: l.hearing.since, Through: l.hearing.through, Grace: l.Grace,
		Terse: size > 0 && used > size/100*tersePercent,
	}
}

// decide goes round the runs, since one may free a target that another waits for, until none has a decision left or
// one has used up its turn.
func (l *leader) decide(ctx context.Context) error {
	l.undecided = false
	for again := l.deciding; again && !l.undecided; {
		again = false
		m := l.moment()
		for _, run := range slices.Clone(l.live) {
			made := 0
			for ; made < turn; made++ {
				rec := run.Next(m)
				if rec == nil {
					break
				}
				if err := l.write(ctx, run, rec); err != nil {
					return err
				}
				if l.journal.Full() {
					if err := l.commit(ctx); err != nil {
						return err
					}
					m = l.moment()
				}
			}
			again, l.undecided = again || made > 0, l.undecided || made == turn
		}
	}
	return nil
}

// write applies a decision, if there is one, and adds it to the next commit.
func (l *leader) write(ctx context.Context, run *liveRun, rec *core.Record) error {
	if rec == nil {
		return nil
	}
	message, err := journal.Encode(ctx, l.JS, rec)
	if err != nil {
		return blobError(err)
	}
	order, err := run.Apply(*rec)
	if err != nil {
		return err
	}
	l.journal.Add(message, order)
	if run.Finished() {
		l.live = slices.DeleteFunc(l.live, func(other *liveRun) bool { return other == run })
		delete(l.runs, rec.Run)
		l.finished[rec.Run] = *rec
		l.recent.Store(run.Run)
		close(run.ended)
		l.Log.Info().Str("run", rec.Run).Str("status", string(rec.Status)).Msg("run finished")
	}
	return nil
}

// writeAll is write for decisions that need not share a commit.
func (l *leader) writeAll(ctx context.Context, run *liveRun, records []*core.Record) error {
	for _, rec := range records {
		err := l.write(ctx, run, rec)
		if err == nil && l.journal.Full() {
			err = l.commit(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *leader) commit(ctx context.Context) error {
	if !l.Leads() {
		return errors.New("the lease ran out before a commit")
	}
	l.moved = false
	return l.journal.Commit(ctx)
}

// call is a function for the loop to run. done is closed once what it did, and what it saw, has been committed.
type call struct {
	run  func() error
	done chan struct{}
}

// ask runs f in the loop. An *api.Error from f is a refusal, and must leave everything as it was.
// Any other error ends the term.
func ask[T any](ctx context.Context, l *leader, f func() (T, error)) (T, error) {
	var value, none T
	var refusal error
	c := call{done: make(chan struct{}), run: func() (err error) {
		if value, err = f(); isRefusal(err) {
			refusal, err = err, nil
		}
		return err
	}}
	for send := l.calls; ; send = nil {
		select {
		case send <- c:
		case <-c.done:
			return value, refusal
		case <-ctx.Done():
			return none, errors.New("this coordinator has stopped leading; ask again")
		}
	}
}

// tell is ask for a function without a result.
func (l *leader) tell(ctx context.Context, f func() error) error {
	_, err := ask(ctx, l, func() (any, error) { return nil, f() })
	return err
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*api.Error](err)
	return ok
}
