package machines

import (
	"context"
	"maps"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// MAAS assigns an event's ID before its transaction commits, so an event can appear after events with higher IDs. To
// catch such late events, every poll reads the previous poll's range of IDs again. In addition, once per rewindInterval
// a poll "rewinds": it reads all the events of the last rewindSpan again.
const (
	rewindInterval = 30 * time.Second
	rewindSpan     = 2 * time.Minute
)

// eventFeed polls MAAS's event log for events that suggest a change of status.
type eventFeed struct {
	client *maas.Client
	clock  clockwork.Clock

	latestID    int64          // the highest event ID seen
	previousID  int64          // latestID before the last poll
	checkpoints []checkpoint   // where a rewind can start, oldest first; empty until the first poll succeeds
	handled     map[int64]bool // the IDs of the events handled since the oldest checkpoint
}

// checkpoint records the highest event ID that had been seen at some time.
type checkpoint struct {
	at time.Time
	id int64
}

// poll passes the new status events to handle. If handle fails, a later poll passes the same events again.
// The first poll only finds the end of the log.
func (f *eventFeed) poll(ctx context.Context, handle func(context.Context, []maas.Event) error) error {
	now := f.clock.Now()
	if len(f.checkpoints) == 0 {
		return f.start(ctx, now)
	}
	latestBefore := f.latestID
	from := f.previousID
	rewind := now.Sub(f.checkpoints[len(f.checkpoints)-1].at) >= rewindInterval
	if rewind {
		from = f.checkpoints[0].id
	}
	for {
		page, err := f.client.EventsAfter(ctx, from)
		if err != nil {
			return err
		}
		var unhandled []maas.Event
		for _, e := range page {
			from = max(from, e.ID)
			if !f.handled[e.ID] && isStatusEvent(e) {
				unhandled = append(unhandled, e)
			}
		}
		if err := handle(ctx, unhandled); err != nil {
			return err
		}
		for _, e := range unhandled {
			f.handled[e.ID] = true
		}
		f.latestID = max(f.latestID, from)
		if len(page) != maas.MaxEvents {
			break
		}
	}
	f.previousID = latestBefore
	if rewind {
		f.addCheckpoint(now)
	}
	return nil
}

// start positions the feed at the end of the log.
func (f *eventFeed) start(ctx context.Context, now time.Time) error {
	id, err := f.client.LastEventID(ctx)
	if err != nil {
		return err
	}
	f.latestID, f.previousID = id, id
	f.checkpoints, f.handled = []checkpoint{{now, id}}, map[int64]bool{}
	return nil
}

// addCheckpoint records the highest event ID seen so far. It also forgets the checkpoints and handled events that are
// too old for any later poll to read again.
func (f *eventFeed) addCheckpoint(now time.Time) {
	f.checkpoints = append(f.checkpoints, checkpoint{now, f.latestID})
	for now.Sub(f.checkpoints[1].at) >= rewindSpan {
		f.checkpoints = f.checkpoints[1:]
	}
	maps.DeleteFunc(f.handled, func(id int64, _ bool) bool { return id <= f.checkpoints[0].id })
}

// isStatusEvent reports whether an event suggests that a machine has a new status. Most events do not: they report the
// progress of a booting machine.
func isStatusEvent(e maas.Event) bool {
	_, hasStatus := statusIn(e)
	return hasStatus || e.Type == maas.StatusChanged
}

// statusIn returns the new status that an event reports, either in its description or as its type.
func statusIn(e maas.Event) (maas.Status, bool) {
	if status, changed := e.NewStatus(); changed {
		return status, true
	}
	return maas.ParseStatus(e.Type)
}
