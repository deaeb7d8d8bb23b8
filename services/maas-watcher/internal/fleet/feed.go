package fleet

import (
	"context"
	"maps"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/maas"
)

const (
	// An event can appear after others with higher ids, for as long as its transaction takes. So every rewindEvery
	// the feed reads again from where it was trail ago.
	rewindEvery = 30 * time.Second
	trail       = 2 * time.Minute
)

// feed turns MAAS's event log into the names of machines that have changed.
type feed struct {
	client *maas.Client
	clock  clockwork.Clock
	head   int64
	marks  []mark         // where head was at each rewind, oldest first; empty until the feed is open
	seen   map[int64]bool // the telling events since the oldest mark
}

type mark struct {
	at time.Time
	id int64
}

// poll passes the machines that new events name to reread. Events count as seen only once that has succeeded.
func (f *feed) poll(ctx context.Context, reread func(context.Context, ...string) error) error {
	now := f.clock.Now()
	if len(f.marks) == 0 {
		return f.open(ctx, now)
	}
	from, rewind := f.head, now.Sub(f.marks[len(f.marks)-1].at) >= rewindEvery
	if rewind {
		from = f.marks[0].id
	}
	for more := true; more; {
		events, err := f.client.EventsAfter(ctx, from)
		if err != nil {
			return err
		}
		var ids []int64
		var hostnames []string
		for _, e := range events {
			if from = max(from, e.ID); telling(e) && !f.seen[e.ID] {
				ids, hostnames = append(ids, e.ID), append(hostnames, e.Hostname)
			}
		}
		if err := reread(ctx, hostnames...); err != nil {
			return err
		}
		for _, id := range ids {
			f.seen[id] = true
		}
		f.head, more = max(f.head, from), len(events) == maas.MaxEvents
	}
	if rewind {
		f.mark(now)
	}
	return nil
}

func (f *feed) open(ctx context.Context, now time.Time) (err error) {
	if f.head, err = f.client.LastEventID(ctx); err == nil {
		f.marks, f.seen = []mark{{now, f.head}}, map[int64]bool{}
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
	_, namesStatus := maas.ParseStatus(e.Type)
	return namesStatus || e.Type == maas.StatusChanged
}
