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

// turn is how many decisions a run may make before the loop takes inputs again. So a run that is opening 100,000 tries
// holds up no other run, no request, and no failure of its own that should stop it.
const turn = store.BatchMessages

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
		if err := l.flush(ctx); err != nil {
			return err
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
		err = l.serve(ctx, c)
	}
	// A busy turn is long, and select may pass a call over many times.
	for n := len(l.calls); l.undecided && n > 0 && err == nil; n-- {
		err = l.serve(ctx, <-l.calls)
	}
	for n := len(l.events); n > 0 && err == nil; n-- {
		err = l.hear(ctx, <-l.events)
	}
	return err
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
			run.held = run.held && l.isAwaited(run.ID())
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
			// A run that was set aside has freed its targets too.
			again, l.undecided = again || made > 0 || l.runs[run.ID()] == nil, l.undecided || made == turn
		}
	}
	return nil
}

// takeTurn returns how many decisions the run has made. It brings m up to date after each commit.
func (l *leader) takeTurn(ctx context.Context, run *liveRun, m *core.Moment) (made int, err error) {
	for ; made < turn && l.runs[run.ID()] == run; made++ {
		rec := run.Next(*m)
		if rec == nil {
			break
		}
		if err := l.write(ctx, run, rec); err != nil {
			return made, err
		}
		if l.journal.Full() {
			if err := l.commit(ctx); err != nil {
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
		return l.drop(ctx, run, fmt.Errorf("the run cannot be stored: %w", err))
	}
	if err != nil {
		return err
	}
	return l.apply(ctx, run, rec, entry)
}

func (l *leader) apply(ctx context.Context, run *liveRun, rec *core.Record, entry journal.Entry) error {
	return l.guard(ctx, run, func() error {
		order, err := run.Apply(*rec)
		if err != nil {
			return l.drop(ctx, run, err)
		}
		l.journal.Add(entry, order)
		if run.Finished() {
			l.retire(*rec)
			l.recent.Store(run.Run)
			l.Log.Info().Str("run", rec.Run).Str("status", string(rec.Status)).Msg("run finished")
		}
		return nil
	})
}

// writeAll is write for decisions that need not share a commit.
func (l *leader) writeAll(ctx context.Context, run *liveRun, records ...*core.Record) error {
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

// flush commits, if there is anything to.
func (l *leader) flush(ctx context.Context) error {
	if l.journal.Dirty() || l.moved {
		return l.commit(ctx)
	}
	return nil
}

func (l *leader) commit(ctx context.Context) error {
	if !l.Leads() {
		return errors.New("the lease ran out before a commit")
	}
	if err := l.noteTime(); err != nil {
		return err
	}
	l.moved = false
	return l.journal.Commit(ctx)
}
