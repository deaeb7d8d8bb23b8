package leader

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// hearing is what the loop knows of how far it has heard. A deadline may pass only up to a time for which it has
// seen that no event is waiting to be read.
type hearing struct {
	since, through time.Time
	// A probe at this time found this sequence to be the last. The time is zero once the cursor has got there.
	probed time.Time
	last   uint64
}

func (l *leader) readEvents(ctx context.Context, after uint64) error {
	return store.Follow(ctx, l.JS, store.Query{Stream: api.StreamEvents, After: after}, func(m store.Message) error {
		select {
		case l.events <- m:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// alarm returns when to probe next. While a probe is outstanding, the events that it found keep the loop turning.
func (l *leader) alarm() (at time.Time) {
	if !l.deciding || !l.hearing.probed.IsZero() {
		return at
	}
	m := l.moment()
	for _, run := range l.live {
		at = core.Earliest(at, run.Alarm(m))
	}
	return at
}

func (l *leader) probe(ctx context.Context) error {
	now := l.Clock.Now()
	events, err := store.Info(ctx, l.JS, api.StreamEvents, "")
	if err != nil {
		return fmt.Errorf("find the last event: %w", err)
	}
	l.hearing.probed, l.hearing.last = now, 0
	if state := events.State; state.Msgs > 0 {
		l.hearing.last = state.LastSeq
	}
	l.catchUp()
	return nil
}

func (l *leader) catchUp() {
	h := &l.hearing
	if h.probed.IsZero() || l.journal.Cursor.Events < h.last {
		return
	}
	if h.through, h.probed = h.probed, (time.Time{}); h.since.IsZero() {
		h.since = l.Clock.Now()
	}
}

// hear folds one event. Anyone may have published it, so one that makes no sense is passed over.
func (l *leader) hear(ctx context.Context, m store.Message) error {
	if m.Sequence > l.journal.Cursor.Events+1 {
		if err := l.checkGap(ctx, m.Sequence-1); err != nil {
			return err
		}
	}
	switch noun, what, name, _ := api.SplitEventSubject(m.Subject); {
	case noun == api.NounCustom:
		if err := l.signal(ctx, m, slices.Clone(l.live)...); err != nil {
			return err
		}
	case what == api.WhatResult || what == api.WhatProgress || what == api.WhatRemember:
		event, err := journal.UnmarshalOutcome(m.Data)
		if err != nil || event.Subject != name || l.runs[event.Data.Run] == nil {
			break
		}
		run := l.runs[event.Data.Run]
		if err := l.guard(ctx, run, func() error { return l.write(ctx, run, run.HandleOutcome(l.moment(), noun, event)) }); err != nil {
			return err
		}
	}
	l.journal.Cursor.Events = m.Sequence
	if l.catchUp(); l.journal.Full() {
		return l.commit(ctx)
	}
	return nil
}

// checkGap deals with events, up to a sequence, that were gone before they were read. A stream that is full drops its
// oldest events, so a flood can push out a result. Events that have only passed their week leave the stream nearly empty.
func (l *leader) checkGap(ctx context.Context, lastLost uint64) error {
	info, err := store.Info(ctx, l.JS, api.StreamEvents, "")
	if err != nil {
		return fmt.Errorf("look for lost events: %w", err)
	}
	if info.State.FirstSeq <= lastLost || int64(info.State.Bytes) < info.Config.MaxBytes/2 {
		return nil
	}
	cause := fmt.Errorf("%s overflowed, and dropped %d events before they were read",
		api.StreamEvents, lastLost-l.journal.Cursor.Events)
	l.Log.Warn().Msg(cause.Error())
	for _, run := range slices.Clone(l.live) {
		if run.Start().Events >= lastLost {
			continue
		}
		if records, canGoOn := run.EventsLost(l.moment().Now); canGoOn {
			err = l.writeAll(ctx, run, records...)
		} else {
			err = l.drop(ctx, run, fmt.Errorf("%w, so the answer to an event.wait may be lost", cause))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
