// Package leader is one term of a coordinator's leadership: a replay of the log, then one loop that serves all runs.
//
// The loop alone touches the runs. It takes inputs, gives each run a turn to decide, and commits; a request is answered
// only after the commit that follows it. An error of the bus ends the term, and the next one starts again from the log.
// An error that lies with one command or one run must not, since it would come again: the command is refused, and the run
// is set aside.
//
// A worker's event goes from readEvents to hear, which asks the run what it means, and to write, which applies that
// record. Then decide writes what follows from it, up to the verdict, and commit stores it all.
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

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
	"github.com/muster-fleet/muster/services/coordinator/internal/readiness"
)

// Name is the coordinator's name on the bus.
const Name = "coordinator"

// Config is what a term needs.
type Config struct {
	// Catalog holds the actions and sources that a new plan may use.
	Catalog       action.Catalog
	JS            jetstream.JetStream
	Clock         clockwork.Clock
	Log           zerolog.Logger
	Grace, Retain time.Duration
	Simulated     bool
	// Leads tells whether the lease still holds. Without it the term only answers questions.
	Leads func() bool
	// AroundSweep calls the function that deletes old blobs and files.
	AroundSweep func(sweep func() error) error
}

type leader struct {
	Config
	hosts  *readiness.View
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
	retriedBy map[string]string
	waiting   map[uint64][]string // by sequence: the runs that each command in the slow queue names
	deciding  bool                // not until the commands that were waiting have been taken
	undecided bool                // a run has used up its turn
	moved     bool                // the cursor has changed without a record
	answering []call
	hearing   hearing
	swept     uint64    // the end of the log at the last sweep
	led       time.Time // of the last commit, once the runs' deadlines are by this leader's clock
}

type liveRun struct {
	*core.Run
	first uint64 // none of its messages is before this sequence
	ended chan struct{}
	// held keeps a run that the slow queue has started from deciding, while a command for it is still in that queue.
	held bool
}

// Lead serves until ctx ends or something fails.
func Lead(ctx context.Context, cfg Config) error {
	l := &leader{
		Config: cfg, hosts: readiness.New(), calls: make(chan call, turn), events: make(chan store.Message, turn),
		runs: map[string]*liveRun{}, retriedBy: map[string]string{}, waiting: map[uint64][]string{},
	}
	survey, err := l.openUntilSure(ctx)
	if err == nil && len(l.journal.Damage()) > 0 {
		return l.refuseUntilRepaired(ctx, survey)
	}
	if err == nil {
		err = l.takeOver(ctx, survey)
	}
	if err == nil {
		err = l.serveRuns(ctx)
	}
	if errors.Is(err, journal.ErrFull) {
		return l.refuseWhileFull(ctx)
	}
	return err
}

func (l *leader) serveRuns(ctx context.Context) error {
	cursor := l.journal.Cursor
	cursor.Waiting = slices.Clone(cursor.Waiting)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return l.loop(ctx) })
	g.Go(func() error { return l.hosts.Follow(ctx, l.JS) })
	g.Go(func() error { return bus.Serve(ctx, l.JS.Conn(), Name, l.handlers()) })
	if l.Leads != nil {
		// Events are read after the commands that were waiting, so that the runs which those start miss none.
		readEvents := func() { g.Go(func() error { return l.readEvents(ctx, cursor.Events) }) }
		slow := make(chan store.Message, 4*slowQueue)
		g.Go(func() error { return l.readCommands(ctx, cursor, slow, readEvents) })
		g.Go(func() error { return l.carryOutSlowly(ctx, slow) })
		g.Go(func() error { return l.sweepRegularly(ctx) })
		g.Go(func() error { return l.beatRegularly(ctx) })
	}
	return g.Wait()
}

// open shuts out the leader before, and reads the log. It writes nothing to a log that is known to be damaged.
func (l *leader) open(ctx context.Context) (_ *journal.Survey, err error) {
	if l.Leads != nil {
		// Damage is for this term to explain and to repair.
		if err := store.CheckHealth(ctx, l.JS); err != nil && !errors.Is(err, &api.Error{Code: api.CodeStoreDamaged}) {
			return nil, err
		}
	}
	host, _ := os.Hostname()
	if l.journal, err = journal.Open(ctx, l.JS, fmt.Sprintf("%s/%d", host, os.Getpid())); err != nil {
		return nil, err
	}
	if l.Leads != nil && len(l.journal.Damage()) == 0 {
		if err := l.commit(ctx); err != nil {
			return nil, err
		}
	}
	survey, err := l.journal.Survey(ctx, &l.locks)
	if err == nil {
		l.finished = survey.Finished
	}
	return survey, err
}

// takeOver goes on with the runs that could be replayed, and sets the others aside.
func (l *leader) takeOver(ctx context.Context, survey *journal.Survey) error {
	for _, r := range survey.Unfinished {
		if r.Fault == nil {
			l.adopt(r.Run, r.First)
			continue
		}
		if r.Run != nil {
			r.Run.Unlock()
		}
		if err := l.setAside(ctx, r.ID, survey.Known[r.ID], r.Fault); err != nil {
			return err
		}
	}
	l.linkRetries()
	if l.Leads == nil {
		return nil
	}
	for _, run := range slices.Clone(l.live) {
		if err := l.rereadSignals(ctx, run); err != nil {
			return err
		}
	}
	return l.extendDeadlines(ctx)
}

func (l *leader) adopt(run *core.Run, first uint64) *liveRun {
	live := &liveRun{Run: run, first: first, ended: make(chan struct{})}
	l.live, l.runs[run.ID()] = append(l.live, live), live
	return live
}

// retire moves a run from those under way to those that have finished.
func (l *leader) retire(rec core.Record) {
	if run := l.runs[rec.Run]; run != nil {
		l.live = slices.DeleteFunc(l.live, func(other *liveRun) bool { return other == run })
		delete(l.runs, rec.Run)
		close(run.ended)
	}
	l.finished[rec.Run] = rec
}
