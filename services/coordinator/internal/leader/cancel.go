package leader

import "context"

// cancel stops a run. A request also gives up on the workers that nobody runs. A command does not, because it may be
// taken just as everything is starting up.
func (l *leader) cancel(ctx context.Context, id string, from origin) error {
	report, err := l.report(ctx, id)
	if err != nil {
		return err
	}
	return l.tell(ctx, func() error {
		run, err := l.find(id)
		if run == nil {
			return err // a finished run keeps its verdict
		}
		l.take(from)
		now := l.moment().Now
		if err := l.write(ctx, run, run.Cancel(now)); err != nil || from.sequence != 0 {
			return err
		}
		return l.writeAll(ctx, run, run.Abandon(now, report.Missing)...)
	})
}
