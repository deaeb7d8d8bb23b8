// Package leader is one term of a coordinator's leadership: a replay of the log, then one loop that serves all runs.
//
// The loop alone touches the runs. It takes inputs, gives each run a turn to decide, and commits; a request is answered
// only after the commit that follows it. Any error ends the term, and the next one starts again from the log.
//
// A worker's event goes from readEvents to hear, which asks the run what it means, and to write, which applies that
// record. Then decide writes what follows from it, up to the verdict, and commit stores it all.
package leader

import (
	"context"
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
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/fleet"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// Name is the coordinator's name on the bus.
const Name = "coordinator"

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
