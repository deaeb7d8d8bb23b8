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

// eventProgress tracks how far the loop has read the events. A timeout must not fire while the event that would prevent
// it is stored but unread. So when an alarm is due, the loop first probes: it asks the stream for its last sequence.
// Deadlines up to the time of the probe may pass once the cursor has reached that sequence.
type eventProgress struct {
	since, through time.Time // see core.Moment
	// probed is the time of the pending probe, or zero if there is none. last is the sequence that the probe found.
	probed time.Time
	last   uint64
	// inTransit means that NATS had a further event when it sent the latest one.
	inTransit bool
}

// maxTransit is how long one turn waits for events that are in transit, in real time.
const maxTransit = 5 * time.Millisecond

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

// handleQueuedEvents handles up to maxPerTurn events that have arrived. It waits briefly for those that are stored but
// still in transit, because a worker's batch of results would otherwise cost two commits.
func (l *leader) handleQueuedEvents(ctx context.Context) error {
	tooLate := time.After(maxTransit)
	for n := 0; n < maxPerTurn && (len(l.events) > 0 || l.progress.inTransit); n++ {
		select {
		case m := <-l.events:
			if err := l.handleEvent(ctx, m); err != nil {
				return err
			}
		case <-tooLate:
			tooLate = nil
		}
		l.progress.inTransit = l.progress.inTransit && tooLate != nil
	}
	return nil
}

// alarm returns when to probe next, or the zero time. No alarm is needed while a probe is pending, because the unread
// events wake the loop.
func (l *leader) alarm() (at time.Time) {
	if !l.deciding || !l.progress.probed.IsZero() {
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
	l.progress.probed, l.progress.last = now, 0
	if state := events.State; state.Msgs > 0 {
		l.progress.last = state.LastSeq
	}
	l.catchUp()
	return nil
}

// catchUp completes the pending probe, if the cursor has reached the sequence that the probe found.
func (l *leader) catchUp() {
	p := &l.progress
	if p.probed.IsZero() || l.journal.Cursor.Events < p.last {
		return
	}
	p.through, p.probed = p.probed, time.Time{}
	if p.since.IsZero() {
		p.since = l.Clock.Now()
	}
}

// handleEvent passes one event to the runs that it concerns, and moves the cursor. Anyone may have published the event,
// so a malformed event is skipped.
func (l *leader) handleEvent(ctx context.Context, m store.Message) error {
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
		handle := func() error { return l.write(ctx, run, run.HandleOutcome(l.moment(), noun, event)) }
		if err := l.guard(ctx, run, handle); err != nil {
			return err
		}
	}
	l.journal.Cursor.Events, l.progress.inTransit = m.Sequence, m.More
	l.catchUp()
	if l.journal.BatchFull() {
		return l.commitAhead(ctx)
	}
	return nil
}

// checkGap handles events that were deleted before they were read, up to the sequence lastLost. A full stream drops its
// oldest events, so a flood can push out a result. If the stream is less than half full, the events only reached their
// age limit, and the gap is ignored.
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
			err = l.setAsideLive(ctx, run, fmt.Errorf("%w, so the answer to an event.wait may be lost", cause))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
