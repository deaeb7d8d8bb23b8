package object

import (
	"sync"
	"time"

	"github.com/muster-fleet/muster/pkg/worker"
)

const maxOpenings = 256

// openings tells, by this machine's clock, a time at which a try had been opened. Tries that the coordinator opened
// together get that of the first to arrive, so the list that the first one causes is fresh enough for them all.
type openings struct {
	mu   sync.Mutex
	seen map[opening]time.Time
}

type opening struct {
	run, stage string
	at         int64 // by the coordinator's clock
}

func (o *openings) of(t *worker.Task) time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	key := opening{t.Run, t.Stage, t.Opened.UnixNano()}
	if _, known := o.seen[key]; !known {
		if o.seen == nil || len(o.seen) >= maxOpenings {
			o.seen = map[opening]time.Time{}
		}
		o.seen[key] = time.Now()
	}
	return o.seen[key]
}
