package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// follow shows a run's progress until it ends, prints its report, and returns its verdict as an exit code.
func (a *app) follow(ctx context.Context, s *session, id string) error {
	report, err := a.track(ctx, s, id)
	if ctx.Err() != nil {
		a.sayHowToGoOn(s, id)
		return exitInterrupted
	}
	if s.ownerLeft(err) {
		if a.isUps(s) && a.drives {
			s, err = a.awaitUp(ctx)
		} else {
			s, err = a.read(ctx, s.store)
		}
		if err != nil {
			return err
		}
		defer s.close()
		if a.drives {
			if err := a.wake(ctx, s, id); err != nil {
				return err
			}
		}
		return a.follow(ctx, s, id)
	}
	if err != nil {
		return err
	}
	if err := a.print(ctx, s, report); err != nil {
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

// ownerLeft tells whether an error means that the process which had the store open has gone. It has finished its run
// or was interrupted, and the store says which.
func (s *session) ownerLeft(err error) bool {
	return s.store != "" && s.lock == nil && errors.Is(err, nats.ErrConnectionClosed)
}

func (a *app) sayHowToGoOn(s *session, id string) {
	switch {
	case s.host == nil:
		a.screen.Say("Detached; the run goes on. Follow it with `muster watch %s`, or stop it with `muster cancel %s`.", id, id)
	case s.store != "":
		a.screen.Say("Interrupted; what the backends have begun goes on. Take the run on with `muster resume %s`.", id)
	}
}

// track returns the whole report once the run has ended, or at once if nothing drives it.
func (a *app) track(ctx context.Context, s *session, id string) (*api.Report, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if host := s.host; host != nil {
		go func() {
			select {
			case err := <-host.Failed:
				stop(err)
			case <-ctx.Done():
			}
		}()
	}
	report, err := s.Get(ctx, id)
	if err == nil && !report.Status.Final() && !s.idle {
		err = a.showProgress(ctx, s, report)
	}
	if err == nil {
		report, err = s.Report(ctx, id)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return report, err
}

func (a *app) showProgress(ctx context.Context, s *session, report *api.Report) error {
	progress := view.NewProgress(a.screen, report)
	takesSignals := slices.ContainsFunc(report.Stages, func(s api.Stage) bool { return s.Action == action.EventWait.Name })
	if takesSignals && s.lock != nil {
		a.screen.Say("To publish its events from another terminal: eval \"$(muster env %s)\"", report.Run)
	}
	ctx, stop := context.WithCancel(ctx)
	counted := make(chan struct{})
	go func() {
		defer close(counted)
		a.count(ctx, s, report, progress)
	}()
	err := s.Watch(ctx, report.Run, progress.Record)
	stop()
	<-counted
	progress.Close()
	return err
}

// count keeps the stages' counts fresh, and says when a service or the coordinator is missing.
func (a *app) count(ctx context.Context, s *session, report *api.Report, progress *view.Progress) {
	ticker := time.NewTicker(progress.Every())
	defer ticker.Stop()
	var missing []string
	for id := report.Run; ; {
		if report != nil {
			progress.Counts(report)
			told := func(name string) bool { return slices.Contains(missing, name) }
			a.missing(slices.DeleteFunc(slices.Clone(report.Missing), told))
			missing = report.Missing
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		report, _ = s.Get(ctx, id) // the client tells of a delay, and the run outlasts it
	}
}

func (a *app) missing(services []string) {
	if len(services) > 0 {
		names := english.WordSeries(services, "and")
		a.screen.Say("warning: the run needs %s, which nobody runs. Its work waits for that, up to its timeout.", names)
	}
}

// show prints a run as it stands.
func (a *app) show(ctx context.Context, s *session, id string) error {
	report, err := s.Report(ctx, id)
	if err != nil {
		return err
	}
	a.missing(report.Missing)
	return a.print(ctx, s, report)
}

// notice says why the command has run nothing, if that is so.
func (a *app) notice(s *session, id string, ended time.Time) string {
	if !a.repeats {
		return ""
	}
	return cmp.Or(s.notice, api.RepeatNotice(id, ended, time.Now()))
}

// print shows a report. It first lets go of an embedded store, which a slow reader of the output would keep locked.
func (a *app) print(ctx context.Context, s *session, report *api.Report) error {
	report.Interrupted, report.Repeated = s.idle && !report.Status.Final(), a.repeats
	var notice string
	if report.Status != api.SetAside { // which has no verdict to repeat
		notice = a.notice(s, report.Run, report.Finished)
	}
	if s.idle && report.Status.Final() && a.isOwnStore(s, report.Run) {
		a.retriesOf(ctx, s, report)
	}
	if s.lock != nil {
		s.close()
	}
	if a.saveReports(report, notice); a.json {
		return view.JSON(a.Out, report)
	}
	view.Summary(a.Out, report, notice, view.Colours(a.Out, a.Getenv))
	hasDetails := slices.ContainsFunc(report.Stages, func(stage api.Stage) bool { return len(stage.Targets) > 0 })
	var err error
	switch {
	case report.Simulated || report.Check || s.keepsNothing():
	case report.RetriedBy != "":
		_, err = fmt.Fprintf(a.Out, "\nIt was retried by run %s. For how the newest retry stands: muster why %s\n",
			report.RetriedBy, report.Run)
	case report.Status.Final() && !hasDetails: // without its records, a run cannot be retried
	case report.Interrupted && a.isUps(s):
		_, err = fmt.Fprintln(a.Out, "\nNothing is driving this run. It goes on when you start: muster up")
	case report.Interrupted:
		_, err = fmt.Fprintf(a.Out, "\nNothing is driving this run. Take it on with: muster resume %s\n", report.Run)
	case report.Status.Final() && report.Status != api.Succeeded:
		_, err = fmt.Fprintf(a.Out, "\nTo go on from here, keeping what succeeded: muster retry %s\n", report.Run)
	case !report.Status.Final():
		_, err = fmt.Fprintf(a.Out, "\nFor what is holding it up: muster why %s\n", report.Run)
	}
	return err
}
