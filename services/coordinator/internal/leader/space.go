package leader

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// Each run reserves the room that it needs to finish. New work is refused if it would take what is used and reserved
// past admitPercent of the log. Details may take it on to tersePercent, and are left out from there.
const (
	admitPercent = 80
	tersePercent = 90
)

const (
	sweepEvery = time.Minute
	// blobGrace spares a plan that has been uploaded but not started yet.
	blobGrace = time.Hour
)

// committed returns how much of the log is used or reserved, and its size. A log without a limit has none.
func (l *leader) committed() (used, size int64) {
	used, size = l.journal.Space()
	for _, run := range l.live {
		used += run.Room()
	}
	return used, size
}

func (l *leader) admit(room int64) error {
	used, size := l.committed()
	if free := size/100*admitPercent - used; size > 0 && room > free {
		return api.Errorf(api.CodeStoreFull,
			"the store is full: this may need %s of the run log, and %s of its %s is neither used nor reserved for runs "+
				"under way. Set a larger MUSTER_STORE_SIZE or a shorter MUSTER_RETAIN, or allow fewer retries",
			humanize.IBytes(uint64(room)), humanize.IBytes(uint64(max(free, 0))), humanize.IBytes(uint64(size)))
	}
	return nil
}

func (l *leader) sweepRegularly(ctx context.Context) error {
	every := sweepEvery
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

// sweep purges the runs that are past their time, and what the rest no longer need. A task that was closed stays
// until the sweep after, so that its worker sees that.
func (l *leader) sweep(ctx context.Context) error {
	if !l.Leads() {
		return errors.New("the lease ran out before a sweep")
	}
	garbage := journal.Garbage{Tasks: l.swept, Commands: l.journal.Cursor.CommandsDone() + 1}
	oldest, keepFiles, purgedFiles := time.Now(), map[string]bool{}, map[string]bool{}
	l.swept = l.journal.Last()
	for _, run := range l.live {
		l.swept, oldest = min(l.swept, run.first), core.Earliest(oldest, run.Began())
		keepFiles[run.Start().Files] = true
	}
	for id, rec := range l.finished {
		// A run is kept for as long as its newest retry, so that its id goes on leading there.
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
	return l.AroundSweep(func() error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		// A run stores its blobs, or renews them, as it begins.
		blobs := blob.Large.Sweep(ctx, l.JS, func(_ string, stored time.Time) bool { return oldest.Sub(stored) > blobGrace })
		return errors.Join(blobs, blob.Files.Sweep(ctx, l.JS, func(name string, stored time.Time) bool {
			run, _, _ := strings.Cut(name, "/")
			return !keepFiles[run] && (purgedFiles[run] || time.Since(stored) > blobGrace)
		}))
	})
}

// refuseWhileFull ends a term that could not commit. It frees what it safely can, and for a while tells everyone the cause.
func (l *leader) refuseWhileFull(ctx context.Context) error {
	if err := l.journal.PurgeCursors(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, beatEvery)
	defer cancel()
	handlers := l.handlers()
	for subject := range handlers {
		handlers[subject] = func(context.Context, []byte) (any, error) {
			return nil, api.Errorf(api.CodeStoreFull, "%v", journal.ErrFull)
		}
	}
	return errors.Join(journal.ErrFull, bus.Serve(ctx, l.JS.Conn(), Name, handlers))
}
