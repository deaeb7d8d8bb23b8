package leader

import (
	"context"

	"github.com/muster-fleet/muster/pkg/api"
)

// pause keeps a run from starting anything new, and returns its id.
func (l *leader) pause(ctx context.Context, request api.SteerRequest, from origin) (string, error) {
	return request.Run, l.tell(ctx, func() error {
		run, err := l.find(request.Run)
		if err != nil {
			return err
		}
		if run == nil {
			return api.Errorf(api.CodeConflict, "run %s has ended, so there is nothing to pause", request.Run)
		}
		rec, err := run.Pause(l.moment().Now)
		if err != nil {
			return err
		}
		l.markDone(from)
		return l.write(ctx, run, causedBy(rec, from.command(api.VerbPause, request.Reason)))
	})
}

// resume ends a run's pause, and returns its id. It does nothing to a run that is not paused.
func (l *leader) resume(ctx context.Context, request api.SteerRequest, from origin) (string, error) {
	return request.Run, l.tell(ctx, func() error {
		run, err := l.find(request.Run)
		if run == nil {
			return err
		}
		l.markDone(from)
		return l.write(ctx, run, causedBy(run.Resume(l.moment().Now), from.command(api.VerbResume, request.Reason)))
	})
}
