package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// follow shows a run's progress until the run ends, prints its report, and returns its verdict as an exitCode. If this
// process is the guest of another process that exits, follow opens the store again and continues.
func (a *app) follow(ctx context.Context, s *session.Session, id string) error {
	report, err := a.awaitReport(ctx, s, id)
	for ctx.Err() == nil && s.OwnerLeft(err) {
		s, err = a.reopen(ctx, s, id)
		if err != nil {
			return err
		}
		defer s.Close()
		report, err = a.awaitReport(ctx, s, id)
	}
	if ctx.Err() != nil {
		a.explainInterrupt(ctx, s, id, report)
		return exitInterrupted
	}
	if err != nil {
		return err
	}
	a.awaitNotifications(ctx, s, id)
	if err := a.printReport(ctx, s, report); err != nil {
		return err
	}
	switch {
	case !report.Status.Final():
		return exitInterrupted
	case report.Status == api.Succeeded, report.Status == api.Degraded && a.allowDegraded:
		return nil
	case report.Status == api.Degraded:
		return exitDegraded
	}
	return exitFailed
}

// reopen returns a new session for the store of a Guest session whose owner has exited. If the command takes its run over,
// reopen resumes an embedded run, or waits for `muster up` to be started again.
func (a *app) reopen(ctx context.Context, old *session.Session, id string) (s *session.Session, err error) {
	if old.UsesUpStore() && a.takesOver {
		s, err = a.awaitUpRestart(ctx)
	} else {
		s, err = a.sessions.Read(ctx, old.Store())
	}
	if err != nil || !a.takesOver {
		return s, err
	}
	if err := a.resume(ctx, s, id); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// explainInterrupt tells the user what Ctrl-C has done to the run, and what to type next. earlier is any earlier report of
// the run, or nil.
func (a *app) explainInterrupt(ctx context.Context, s *session.Session, id string, earlier *api.Report) {
	switch s.Mode() {
	case session.InMemory: // the run is gone
	case session.Reading, session.Driving:
		a.screen.Explain("Interrupted; work that the backends have begun goes on. Continue the run with `muster resume %s`.", id)
		if earlier == nil || slices.ContainsFunc(earlier.Stages, func(stage api.Stage) bool { return stage.Block != "" }) {
			a.warnOfTargetsInside(ctx, s, id)
		}
	default:
		a.screen.Say("Detached; the run goes on. Follow it with `muster watch %s`, or stop it with `muster cancel %s`.", id, id)
	}
}

// warnOfTargetsInside names the targets that Ctrl-C leaves inside a block. It stops the run's services first, so that no
// target enters or leaves after the warning.
func (a *app) warnOfTargetsInside(ctx context.Context, s *session.Session, id string) {
	report, err := stopAndReport(ctx, s, id)
	if err != nil {
		a.screen.Say("warning: targets may be left inside a block; see `muster status %s`", id)
		return
	}
	if inside := view.InsideBlocks(report); inside != "" {
		a.screen.Explain("warning: these targets are inside a block, and may be out of service: %s. "+
			"They stay so until `muster resume %s`.", inside, id)
		a.screen.Say("To finish only these targets: muster cancel %s", id)
	}
}

// stopAndReport stops driving a run after ctx has ended, and returns the run's report. It fails if the command was aborted,
// because a store must not be opened again after a write to it has failed.
func stopAndReport(ctx context.Context, s *session.Session, id string) (*api.Report, error) {
	if abortErr, aborted := errors.AsType[*api.Error](context.Cause(ctx)); aborted {
		return nil, abortErr
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := s.StopDriving(ctx); err != nil {
		return nil, err
	}
	return s.Get(ctx, id)
}

// awaitReport shows a run's progress until the run ends, and returns its report. If nothing drives the run, it returns
// the report at once. It gives up if a service in this process fails.
func (a *app) awaitReport(ctx context.Context, s *session.Session, id string) (*api.Report, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	failed := s.Failed()
	go func() {
		select {
		case err := <-failed:
			cancel(err)
		case <-ctx.Done():
		}
	}()
	report, err := s.Get(ctx, id)
	needsRows := true
	if err == nil && !report.Status.Final() && s.Mode() != session.Reading {
		progress := view.NewProgress(a.screen, report)
		if err = a.showProgress(ctx, s, report, progress); err == nil && !a.writesRows() {
			// In a large run, the rows take much time and memory.
			report, err = s.Get(ctx, id)
			needsRows = err == nil && !progress.AllWentPlainly(report)
		}
	}
	if err == nil && needsRows {
		report, err = s.Report(ctx, id)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return report, err
}

func (a *app) showProgress(ctx context.Context, s *session.Session, report *api.Report, progress *view.Progress) error {
	a.sayIfPaused(report)
	awaitsEvents := slices.ContainsFunc(report.Stages, func(s api.Stage) bool { return s.Action == action.EventWait.Name })
	if awaitsEvents && s.Mode() == session.Driving {
		a.screen.Say("To publish its events from another terminal: eval \"$(muster env %s)\"", report.Run)
	}
	ctx, stopPolling := context.WithCancel(ctx)
	var polling sync.WaitGroup
	polling.Go(func() { a.pollCounts(ctx, s, report, progress) })
	err := s.Watch(ctx, report.Run, progress.Record)
	stopPolling()
	polling.Wait()
	progress.Close()
	return err
}

// pollCounts refreshes the stages' counts until ctx ends. It also warns when a worker that the run needs goes missing.
func (a *app) pollCounts(ctx context.Context, s *session.Session, report *api.Report, progress *view.Progress) {
	ticker := time.NewTicker(progress.RefreshInterval())
	defer ticker.Stop()
	id := report.Run
	var missingBefore []string
	for {
		if report != nil {
			progress.Counts(report)
			alreadyWarned := func(name string) bool { return slices.Contains(missingBefore, name) }
			a.warnMissingWorkers(slices.DeleteFunc(slices.Clone(report.Missing), alreadyWarned))
			missingBefore = report.Missing
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// An error only skips one refresh. The client's OnDelay tells the user if the coordinator does not answer.
		report, _ = s.Get(ctx, id)
	}
}

func (a *app) warnMissingWorkers(workers []string) {
	if len(workers) > 0 {
		a.screen.Say("warning: the run needs %s, which nobody runs. "+
			"The work waits for a worker to start, up to the stage's timeout.",
			english.WordSeries(workers, "and"))
	}
	for _, name := range workers {
		service, _ := embedded.SplitWorkerName(name)
		if w, _ := a.settings.Catalog.Worker(service); !w.NeedsNoSettings() {
			a.screen.Say("A server starts %s only if it has settings for it, such as %s.", name, w.Settings[0].Key)
		}
	}
}

// endedNotice returns the sentence that tells the user that the command ran nothing, because its run had already ended.
// In any other case it returns "".
func (a *app) endedNotice(id string, ended time.Time) string {
	if !a.alreadyEnded {
		return ""
	}
	return cmp.Or(a.nothingToRetry, api.RepeatNotice(id, ended, time.Now()))
}

// printReport prints a run's report, and saves it to the files of --junit and --markdown.
//
// If the session holds a store's lock, printReport closes the session before it prints. Otherwise a slow reader of the
// output, such as a pager, would keep the store locked.
func (a *app) printReport(ctx context.Context, s *session.Session, report *api.Report) error {
	report.Interrupted, report.Repeated = s.IsInterrupted(report), a.alreadyEnded
	var notice string
	if report.Status != api.SetAside { // the notice is about an old verdict, and a run that is set aside has none
		notice = a.endedNotice(report.Run, report.Finished)
	}
	if mayHaveRetryStores(s, report) {
		s.Close()
		a.findRetries(ctx, report)
	}
	if s.HoldsLock() {
		s.Close()
	}
	a.saveReports(report, notice)
	if a.json {
		return view.JSON(a.Out, report)
	}
	view.Summary(a.Out, report, notice, view.Colours(a.Out, a.Getenv))
	if advice := nextStep(s, report); advice != "" {
		_, err := fmt.Fprintf(a.Out, "\n%s\n", advice)
		return err
	}
	return nil
}

// nextStep returns the advice that ends a run's summary, or "" if there is nothing to advise.
func nextStep(s *session.Session, report *api.Report) string {
	hasRecords := slices.ContainsFunc(report.Stages, func(stage api.Stage) bool { return len(stage.Targets) > 0 })
	switch {
	case report.Simulated || report.Check || s.Mode() == session.InMemory:
		return ""
	case report.RetriedBy != "":
		return fmt.Sprintf("It was retried by run %s. For how the newest retry stands: muster why %s",
			report.RetriedBy, report.Run)
	case report.Status.Final() && !hasRecords: // a run that has lost its records cannot be retried
		return ""
	case report.Interrupted && s.UsesUpStore():
		return "Nothing is driving this run. It goes on when you start: muster up"
	case report.Interrupted && report.Paused:
		return "Nothing is driving this run. End the pause and continue it with: muster resume " + report.Run
	case report.Paused:
		return "To end the pause: muster resume " + report.Run
	case report.Interrupted:
		return "Nothing is driving this run. Continue it with: muster resume " + report.Run
	case report.Status.Final() && report.Status != api.Succeeded:
		return "To go on from here, keeping what succeeded: muster retry " + report.Run
	case !report.Status.Final():
		return "For what is holding it up: muster why " + report.Run
	case slices.ContainsFunc(report.Stages, leftTargetsOut):
		return "To go on with the targets that --limit left out: muster retry " + report.Run
	}
	return ""
}

func leftTargetsOut(s api.Stage) bool {
	return slices.ContainsFunc(s.Targets, func(t api.Target) bool { return t.Reason == api.ReasonOutsideLimit })
}
