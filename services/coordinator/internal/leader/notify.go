package leader

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/internal/wire/store"
)

// keepForNotifierPercent is how full the log may be while it keeps runs for the notifier. It is below admitPercent, so
// that a notifier which is down does not use up the room for new runs.
const keepForNotifierPercent = 50

// awaitsNotifier returns a function that tells whether a run which is due to be purged must stay, because the notifier has
// not read it yet. The function takes the time at which the run ended.
func (l *leader) awaitsNotifier(ctx context.Context) func(ended time.Time) bool {
	first, err := store.FirstUnnotified(ctx, l.JS)
	if err != nil {
		l.Log.Warn().Err(err).Msg("cannot tell which runs the notifier has read")
	}
	used, size := l.usedAndReserved()
	hasRoom := size <= 0 || used < size/100*keepForNotifierPercent
	return func(ended time.Time) bool {
		if err == nil && (first.IsZero() || ended.Before(first)) {
			return false
		}
		keep := hasRoom && l.Clock.Since(ended) < store.NotifyFor
		if !keep {
			l.Log.Error().Time("ended", ended).Msg("purging a run that the notifier has not read; its notifications are lost")
		}
		return keep
	}
}
