package leader

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// maxPerTurn is how many decisions a run may make before the loop takes inputs again. So a run that opens 100,000 tries
// does not delay other runs, requests, or a failure that should stop the run itself.
const maxPerTurn = store.BatchMessages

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
		if err := l.endTurn(ctx); err != nil {
			return err
		}
	}
}

// endTurn commits the turn's decisions, and answers the calls that wait for them.
func (l *leader) endTurn(ctx context.Context) error {
	if len(l.awaitingCommit) == 0 {
		if l.moreToDecide || !l.dirty() { // nobody is waiting, so a busy run may fill the batch in the next turn
			return nil
		}
		return l.commitAhead(ctx)
	}
	if err := l.flush(ctx); err != nil {
		return err
	}
	for _, c := range l.awaitingCommit {
		close(c.done)
	}
	l.awaitingCommit = nil
	return nil
}

// takeInputs waits for one input, unless a run has more to decide. Then it also handles the events that are queued, so
// that they share one commit.
func (l *leader) takeInputs(ctx context.Context) (err error) {
	var alarm <-chan time.Time
	if at := l.alarm(); !at.IsZero() {
		timer := l.Clock.NewTimer(l.Clock.Until(at))
		defer timer.Stop()
		alarm = timer.Chan()
	}
	noWait := make(chan struct{})
	if l.moreToDecide {
		close(noWait)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-noWait:
	case <-l.journal.MarksDone():
		err = l.journal.AwaitMarks()
	case <-alarm:
		err = l.probe(ctx)
	case m := <-l.events:
		err = l.handleEvent(ctx, m)
	case c := <-l.calls:
		err = l.serve(ctx, c)
	}
	// While a run is busy, each turn takes long, and select may skip a call many times. So serve all queued calls now.
	for n := len(l.calls); l.moreToDecide && n > 0 && err == nil; n-- {
		err = l.serve(ctx, <-l.calls)
	}
	if err != nil {
		return err
	}
	return l.handleQueuedEvents(ctx)
}

func (l *leader) moment() core.Moment {
	used, size := l.usedAndReserved()
	return core.Moment{
		Now: l.Clock.Now().UTC(), Since: l.progress.since, Through: l.progress.through, Grace: l.Grace,
		Terse: size > 0 && used > size/100*tersePercent,
	}
}

// decide gives each run a turn, and repeats, because one run may unlock a target that another run waits for. It returns
// when no run has a decision left, or when a run has used up its turn.
func (l *leader) decide(ctx context.Context) error {
	l.moreToDecide = false
	for again := l.deciding; again && !l.moreToDecide; {
		again = false
		m := l.moment()
		for _, run := range slices.Clone(l.live) {
			run.held = run.held && l.hasSlowCommand(run.ID())
			if run.held {
				continue
			}
			made := 0
			if err := l.guard(ctx, run, func() (err error) {
				made, err = l.takeTurn(ctx, run, &m)
				return err
			}); err != nil {
				return err
			}
			// A run that was set aside made no decision, but it has unlocked its targets.
			again = again || made > 0 || l.runs[run.ID()] == nil
			l.moreToDecide = l.moreToDecide || made >= maxPerTurn
		}
	}
	return nil
}

// takeTurn writes up to maxPerTurn of a run's decisions, and returns their number. It goes past that limit to complete a
// cohort. It updates m after each commit.
func (l *leader) takeTurn(ctx context.Context, run *liveRun, m *core.Moment) (made int, err error) {
	for ; (made < maxPerTurn || run.OpensCohort()) && l.runs[run.ID()] == run; made++ {
		rec := run.Next(*m)
		if rec == nil {
			break
		}
		if err := l.write(ctx, run, rec); err != nil {
			return made, err
		}
		if l.journal.BatchFull() {
			if err := l.commitAhead(ctx); err != nil {
				return made, err
			}
			*m = l.moment()
		}
	}
	return made, nil
}

// write applies a decision, if there is one, and adds it to the next commit.
// If the decision cannot be stored or applied, the run is set aside.
func (l *leader) write(ctx context.Context, run *liveRun, rec *core.Record) error {
	if rec == nil {
		return nil
	}
	entry, err := journal.Encode(ctx, l.JS, rec)
	if isRefusal(err) {
		return l.setAsideLive(ctx, run, fmt.Errorf("the run cannot be stored: %w", err))
	}
	if err != nil {
		return err
	}
	return l.apply(ctx, run, rec, entry)
}

// apply applies a record that is already encoded, and adds it to the next commit.
func (l *leader) apply(ctx context.Context, run *liveRun, rec *core.Record, entry journal.Entry) error {
	return l.guard(ctx, run, func() error {
		update, err := run.Apply(*rec)
		if err != nil {
			return l.setAsideLive(ctx, run, err)
		}
		l.journal.Add(entry, update)
		if run.Finished() {
			l.markFinished(*rec)
			l.recent.Store(run.Run)
			l.Log.Info().Str("run", rec.Run).Str("status", string(rec.Status)).Msg("run finished")
		}
		return nil
	})
}

// writeAll writes several decisions, and commits whenever the batch is full. So they may not be stored atomically.
func (l *leader) writeAll(ctx context.Context, run *liveRun, records ...*core.Record) error {
	for _, rec := range records {
		err := l.write(ctx, run, rec)
		if err == nil && l.journal.BatchFull() {
			err = l.commit(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *leader) dirty() bool { return l.journal.Dirty() || l.needsCommit }

// flush commits if there is anything to store. It returns once every commit so far has its marks.
func (l *leader) flush(ctx context.Context) error {
	if l.dirty() {
		return l.commit(ctx)
	}
	return l.journal.AwaitMarks()
}

func (l *leader) commit(ctx context.Context) error {
	if err := l.commitAhead(ctx); err != nil {
		return err
	}
	return l.journal.AwaitMarks()
}

// commitAhead commits without waiting for the marks. It is for decisions that answer no request.
func (l *leader) commitAhead(ctx context.Context) error {
	if !l.Leads() {
		return errors.New("cannot commit: this coordinator's lease has expired")
	}
	if err := l.recordTime(); err != nil {
		return err
	}
	l.needsCommit = false
	return l.journal.Commit(ctx)
}
