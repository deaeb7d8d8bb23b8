package leader

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// setAside ends a run whose records cannot be used. It writes a finished record that can be read without the other
// records. known is what is still known about the run. If that includes a verdict, the verdict is kept.
func (l *leader) setAside(ctx context.Context, id string, known core.Record, cause error) error {
	now, summary := l.Clock.Now().UTC(), *known.Summary
	why := api.Clip(cause.Error(), 1<<10)
	if summary.Status.Final() {
		summary.Message = "the verdict stands, but the run's details are gone and it cannot be retried: " + why
	} else {
		summary.Status, summary.Finished = api.SetAside, now
		summary.Message = why + ". Changes that had begun may still finish; check the targets before you start a new run"
	}
	summary.Run, summary.Started = id, cmp.Or(summary.Started, now)
	known.Record = api.Record{
		V: core.Version, Kind: api.KindFinished, Run: id, Time: summary.Finished,
		Status: summary.Status, Message: summary.Message, Summary: &summary,
	}
	known.Aside = true
	l.markFinished(known)
	if l.Leads == nil {
		return nil
	}
	l.Log.Error().Str("run", id).Str("cause", why).Msg("run set aside")
	commit := func() error { return l.commit(ctx) }
	if err := l.flush(ctx); err != nil { // CloseTasks sees only committed tasks
		return err
	}
	if err := l.journal.CloseTasks(ctx, id, commit); err != nil {
		return err
	}
	entry, err := journal.Encode(ctx, l.JS, &known)
	if err != nil {
		return fmt.Errorf("set run %s aside: %v", id, err) //nolint:errorlint // not wrapped, so that it ends the term
	}
	l.journal.Add(entry, nil)
	return commit()
}

// setAsideLive unlocks the targets of a live run, and sets the run aside.
func (l *leader) setAsideLive(ctx context.Context, run *liveRun, cause error) error {
	run.Unlock()
	known := core.Record{Digest: run.Start().Digest}
	known.Summary = core.Heading(run.ID(), run.Began(), run.Start())
	return l.setAside(ctx, run.ID(), known, cause)
}

// guard calls work unless the run has ended. If work panics, that run is set aside, and the other runs continue.
func (l *leader) guard(ctx context.Context, run *liveRun, work func() error) (err error) {
	if l.runs[run.ID()] != run {
		return nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = l.setAsideLive(ctx, run, l.logPanic(cause))
		}
	}()
	return work()
}

// refuseOnPanic, when deferred, turns a panic into a refusal of the request that caused it.
func (l *leader) refuseOnPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = l.logPanic(cause)
	}
}

// logPanic logs a recovered panic with its stack, and returns the error for the client.
func (l *leader) logPanic(cause any) error {
	l.Log.Error().Str("stack", string(debug.Stack())).Msgf("panic: %.200v", cause)
	return api.Errorf(api.CodeBadRequest, "internal error in muster; see the coordinator's log: %.200v", cause)
}
