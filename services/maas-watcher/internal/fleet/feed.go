package fleet

import (
	"context"
	"maps"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

const (
	// An event can appear after others with higher ids, for as long as its transaction takes. So each poll
	// reads again what the one before it read, and every rewindEvery one goes back to where the feed was trail ago.
	rewindEvery = 30 * time.Second
	trail       = 2 * time.Minute
)

// feed turns MAAS's event log into hints of which machines have changed.
type feed struct {
	client *maas.Client
	clock  clockwork.Clock
	head   int64
	behind int64          // where head was before the last poll
	marks  []mark         // where head was at each rewind, oldest first; empty until the feed is open
	seen   map[int64]bool // the telling events since the oldest mark
}

type mark struct {
	at time.Time
	id int64
}

// poll passes on the new events that name a status. Events count as seen only once that has succeeded.
func (f *feed) poll(ctx context.Context, follow func(context.Context, []maas.Event) error) error {
	now := f.clock.Now()
	if len(f.marks) == 0 {
		return f.open(ctx, now)
	}
	from, head, rewind := f.behind, f.head, now.Sub(f.marks[len(f.marks)-1].at) >= rewindEvery
	if rewind {
		from = f.marks[0].id
	}
	for more := true; more; {
		events, err := f.client.EventsAfter(ctx, from)
		if err != nil {
			return err
		}
		var news []maas.Event
		for _, e := range events {
			if from = max(from, e.ID); !f.seen[e.ID] && telling(e) {
				news = append(news, e)
			}
		}
		if err := follow(ctx, news); err != nil {
			return err
		}
		for _, e := range news {
			f.seen[e.ID] = true
		}
		f.head, more = max(f.head, from), len(events) == maas.MaxEvents
	}
	if f.behind = head; rewind {
		f.mark(now)
	}
	return nil
}

func (f *feed) open(ctx context.Context, now time.Time) (err error) {
	if f.head, err = f.client.LastEventID(ctx); err == nil {
		f.behind, f.marks, f.seen = f.head, []mark{{now, f.head}}, map[int64]bool{}
	}
	return err
}

func (f *feed) mark(now time.Time) {
	f.marks = append(f.marks, mark{now, f.head})
	for now.Sub(f.marks[1].at) >= trail {
		f.marks = f.marks[1:]
	}
	maps.DeleteFunc(f.seen, func(id int64, _ bool) bool { return id <= f.marks[0].id })
}

// telling tells whether an event suggests a new status. Most are a booting machine's chatter.
func telling(e maas.Event) bool {
	_, names := named(e)
	return names || e.Type == maas.StatusChanged
}

// named returns the status that an event says the machine has taken on.
func named(e maas.Event) (maas.Status, bool) {
	if status, changed := e.NewStatus(); changed {
		return status, true
	}
	return maas.ParseStatus(e.Type)
}
