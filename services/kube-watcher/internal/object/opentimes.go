package object

import (
	"sync"
	"time"

	"github.com/muster-fleet/muster/pkg/worker"
)

const maxOpenTimes = 256

// openTimes records, by the local clock, when this worker first saw each group of tries that the coordinator opened
// together. All tries of a group use that one time as the start of their wait. So the list that the first try triggers
// is fresh enough for the whole group.
type openTimes struct {
	mu   sync.Mutex
	seen map[openKey]time.Time
}

type openKey struct {
	run, stage string
	at         int64 // when the tries were opened, by the coordinator's clock
}

// of returns the local time at which the first try of t's group arrived.
func (o *openTimes) of(t *worker.Task) time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	key := openKey{t.Run, t.Stage, t.Opened.UnixNano()}
	if _, known := o.seen[key]; !known {
		if o.seen == nil || len(o.seen) >= maxOpenTimes {
			o.seen = map[openKey]time.Time{}
		}
		o.seen[key] = time.Now()
	}
	return o.seen[key]
}
