// Package leader runs one term of a coordinator. A term lasts while the coordinator holds the lease. It begins with a
// replay of the log, and then one loop serves all runs.
//
// Only the loop touches the live runs. It takes inputs, lets each run make its decisions, and commits them. A request is
// answered only after that commit.
//
// A bus error ends the term, and the next term starts again from the log. An error that one command or one run causes
// must not end the term, because the next term would meet it again. Instead, the command is refused, or the run is set
// aside: ended without a verdict. In this package, a refusal is an *api.Error.
//
// For example, readEvents passes a worker's event to handleEvent. That asks the run for a decision, which write applies.
// Then decide writes the decisions that follow, and commit stores them all.
//
// While runs are under way, a leader commits at least every five seconds, and the cursor holds the time. The next leader
// moves the deadlines by the gap, which also makes up for a clock that differs. A worker learns of the new deadline only
// if it reports a timeout too early; its task is then sent again.
//
// A deadline passes only once every event up to that time has been read. To be sure of that, the leader asks the stream
// for its last sequence, and waits until its cursor gets there.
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

	"github.com/muster-fleet/muster/internal/wire/sender"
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

// Config configures a term. See coordinator.Config for the fields of the same names.
type Config struct {
	// Catalog holds the actions and sources that a new plan may use.
	Catalog       action.Catalog
	JS            jetstream.JetStream
	Clock         clockwork.Clock
	Log           zerolog.Logger
	Grace, Retain time.Duration
	Simulated     bool
	OneUser       bool
	// Senders says who has sent a request or a command.
	Senders sender.Rules
	// Leads tells whether the lease is still valid. If Leads is nil, the term is read-only.
	Leads func() bool
	// AroundSweep must call sweep, which deletes old blobs and files.
	AroundSweep func(sweep func() error) error
}

type leader struct {
	Config
	hosts  *readiness.View
	calls  chan call
	events chan store.Message
	// recent caches the finished run that was last used, because clients read a report page by page.
	recent atomic.Pointer[core.Run]
	// historyCopied is the log's sequence up to which the history stream has every entry.
	historyCopied atomic.Uint64

	// Only the loop may use the fields below.
	journal   *journal.Journal
	locks     core.Locks
	live      []*liveRun             // the unfinished runs, oldest first
	runs      map[string]*liveRun    // the same runs, by id
	finished  map[string]core.Record // the finished record of every other run, by id
	retriedBy map[string]string      // maps a finished run's id to the id of its retry
	// slowCommands holds the commands in the slow queue, by sequence.
	slowCommands map[uint64]slowCommand
	// refusalsInLog holds, by user, the sequences of the refusals that this term has written and may not have purged.
	refusalsInLog map[string][]uint64

	deciding       bool   // false until the commands that were stored before this term have been read
	moreToDecide   bool   // a run has used up its turn
	needsCommit    bool   // the cursor must be committed even if there is no new record
	awaitingCommit []call // calls that have run, and are answered after the next commit
	progress       eventProgress
	// purgeTasksBelow is the sequence below which the next sweep deletes task messages.
	purgeTasksBelow uint64
	// lastCommitAt is zero until extendDeadlines has moved the runs' deadlines to this leader's clock.
	lastCommitAt time.Time
}

// liveRun is a run that has not finished.
type liveRun struct {
	*core.Run
	first uint64        // no message of the run has a lower sequence
	ended chan struct{} // closed when the run finishes
	// held is set for a run that was started from the slow queue. The run makes no decisions while that queue holds
	// another command for it, such as a cancel.
	held bool
}

// Lead runs one term. It returns when ctx ends or an error ends the term.
func Lead(ctx context.Context, cfg Config) error {
	l := &leader{
		Config: cfg, calls: make(chan call, maxPerTurn), events: make(chan store.Message, maxPerTurn),
		runs: map[string]*liveRun{}, retriedBy: map[string]string{}, slowCommands: map[uint64]slowCommand{},
		refusalsInLog: map[string][]uint64{}, hosts: readiness.New(cfg.JS, cfg.Clock, cfg.Leads == nil),
	}
	survey, err := l.openAndConfirmDamage(ctx)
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
	g.Go(func() error { return l.hosts.Follow(ctx) })
	g.Go(func() error { return bus.Serve(ctx, l.JS.Conn(), Name, l.handlers()) })
	if l.Leads != nil {
		// Events are read only after the stored commands, so that a run which such a command starts misses no event.
		readEvents := func() { g.Go(func() error { return l.readEvents(ctx, cursor.Events) }) }
		slow := make(chan store.Message, 4*maxSlowCommands)
		g.Go(func() error { return l.readCommands(ctx, cursor, slow, readEvents) })
		g.Go(func() error { return l.serveSlowQueue(ctx, slow) })
		g.Go(func() error { return l.sweepRegularly(ctx) })
		g.Go(func() error { return l.copyHistory(ctx) })
		g.Go(func() error { return l.heartbeat(ctx) })
	}
	err := g.Wait()
	_ = l.journal.AwaitMarks() // so that none of this term's marks follows the next term's
	return err
}

// open makes the previous leader's commits fail, and then reads the log. If the log is already known to be damaged, open
// writes nothing.
func (l *leader) open(ctx context.Context) (_ *journal.Survey, err error) {
	if l.Leads != nil {
		// A damaged store must not end the term, because this term has to report the damage and repair it.
		if err := store.CheckHealth(ctx, l.JS); err != nil && !errors.Is(err, &api.Error{Code: api.CodeStoreDamaged}) {
			return nil, err
		}
	}
	host, _ := os.Hostname()
	l.journal, err = journal.Open(ctx, l.JS, fmt.Sprintf("%s/%d", host, os.Getpid()))
	if err != nil {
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

// takeOver resumes the runs that could be replayed, and sets the others aside.
func (l *leader) takeOver(ctx context.Context, survey *journal.Survey) error {
	for _, r := range survey.Unfinished {
		if r.Unusable == nil {
			l.adopt(r.Run, r.First)
			continue
		}
		if r.Run != nil {
			r.Run.Unlock()
		}
		if err := l.setAside(ctx, r.ID, survey.Known[r.ID], r.Unusable); err != nil {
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

// adopt adds a run to the live runs.
func (l *leader) adopt(run *core.Run, first uint64) *liveRun {
	live := &liveRun{Run: run, first: first, ended: make(chan struct{})}
	l.live = append(l.live, live)
	l.runs[run.ID()] = live
	return live
}

// markFinished moves a run from the live runs to the finished runs. rec is the run's finished record.
func (l *leader) markFinished(rec core.Record) {
	if run := l.runs[rec.Run]; run != nil {
		l.live = slices.DeleteFunc(l.live, func(other *liveRun) bool { return other == run })
		delete(l.runs, rec.Run)
		close(run.ended)
	}
	l.finished[rec.Run] = rec
}
