package leader

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/trytext"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// Each run reserves the room in the log that it needs to finish. A start or a retry is refused if it would take the used
// and reserved room past admitPercent of the log. Details such as changes and long messages are not reserved. Past
// tersePercent, records leave them out.
const (
	admitPercent = 80
	tersePercent = 90
)

const (
	sweepInterval = time.Minute
	// blobGrace is how long an unused blob or file is kept. It may be a plan that was uploaded but not started yet.
	blobGrace = time.Hour
)

// usedAndReserved returns the bytes of the log that are used or reserved, and the log's limit. size is not positive for
// a log without a limit.
func (l *leader) usedAndReserved() (used, size int64) {
	used, size = l.journal.Space()
	for _, run := range l.live {
		used += run.Room()
	}
	return used, size
}

// admit returns a refusal if the log cannot reserve room more bytes.
func (l *leader) admit(room int64) error {
	used, size := l.usedAndReserved()
	if free := size/100*admitPercent - used; size > 0 && room > free {
		return api.Errorf(api.CodeStoreFull,
			"the store is full: this run may need %s of the run log, but only %s of its %s is available for new runs. "+
				"Set a larger MUSTER_STORE_SIZE or a shorter MUSTER_RETAIN, or allow fewer retries",
			humanize.IBytes(uint64(room)), humanize.IBytes(uint64(max(free, 0))), humanize.IBytes(uint64(size)))
	}
	return nil
}

func (l *leader) sweepRegularly(ctx context.Context) error {
	every := sweepInterval
	if l.Retain > 0 {
		every = max(min(every, l.Retain/2), time.Second)
	}
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		if err := l.tell(ctx, func() error { return l.sweep(ctx) }); err != nil {
			return err
		}
	}
}

// sweep purges the runs that are older than Retain, and the tasks, commands, blobs and files that no run needs. A closed
// task stays until the following sweep, so that its worker has time to see it closed.
func (l *leader) sweep(ctx context.Context) error {
	if !l.Leads() {
		return errors.New("cannot purge old runs: this coordinator's lease has expired")
	}
	garbage := journal.Garbage{
		Tasks: l.purgeTasksBelow, Commands: l.journal.Cursor.CommandsDone() + 1, History: l.historyCopied.Load(),
	}
	oldest, keepFiles, purgedFiles := time.Now(), map[string]bool{}, map[string]bool{}
	l.purgeTasksBelow = l.journal.Last()
	for _, run := range l.live {
		l.purgeTasksBelow, oldest = min(l.purgeTasksBelow, run.first), core.Earliest(oldest, run.Began())
		keepFiles[run.Start().Files] = true
	}
	for id, rec := range l.finished {
		// A run is kept as long as its newest retry, so that its id still leads to that retry.
		if last, ended := l.finished[l.newest(id)]; ended && l.Retain > 0 && l.Clock.Since(last.Time) > l.Retain {
			garbage.Runs = append(garbage.Runs, id)
			purgedFiles[rec.Files] = true
		} else {
			oldest = core.Earliest(oldest, rec.Summary.Started)
			keepFiles[rec.Files] = true
		}
	}
	for _, id := range garbage.Runs {
		delete(l.finished, id)
		delete(l.retriedBy, id)
		l.recent.Store(nil)
	}
	if err := l.journal.Purge(ctx, garbage); err != nil {
		return err
	}
	l.purgeText(ctx, garbage.Runs)
	return l.AroundSweep(func() error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		// A run stores or renews its blobs when it starts. So no run needs a blob that is much older than the oldest run.
		blobs := blob.Large.Sweep(ctx, l.JS, func(_ string, stored time.Time) bool { return oldest.Sub(stored) > blobGrace })
		return errors.Join(blobs, blob.Files.Sweep(ctx, l.JS, func(name string, stored time.Time) bool {
			run, _, _ := strings.Cut(name, "/")
			return !keepFiles[run] && (purgedFiles[run] || time.Since(stored) > blobGrace)
		}))
	})
}

// purgeText deletes the output text of purged runs. A failure does not end the term, because no run depends on that text.
// A later sweep deletes what remains.
func (l *leader) purgeText(ctx context.Context, runs []string) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	exists := func(id string) bool {
		_, finished := l.finished[id]
		return finished || l.runs[id] != nil
	}
	if err := trytext.Purge(ctx, l.JS, runs, exists); err != nil {
		l.Log.Warn().Err(err).Msg("cannot delete the output text of purged runs")
	}
}

// refuseWhileFull ends a term whose commit failed because the log is full. It purges old cursors to free some room. Then
// it refuses all requests with that cause for one heartbeatInterval, before the next term tries again.
func (l *leader) refuseWhileFull(ctx context.Context) error {
	if err := l.journal.PurgeCursors(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, heartbeatInterval)
	defer cancel()
	handlers := l.handlers()
	for subject := range handlers {
		handlers[subject] = func(context.Context, []byte) (any, error) {
			return nil, api.Errorf(api.CodeStoreFull, "%v", journal.ErrFull)
		}
	}
	return errors.Join(journal.ErrFull, bus.Serve(ctx, l.JS.Conn(), Name, handlers))
}
