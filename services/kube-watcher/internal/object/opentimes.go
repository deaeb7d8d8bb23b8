package object

import (
	"sync"
	"time"

	"github.com/muster-fleet/muster/pkg/worker"
)

const maxOpenTimes = 256

// openTimes gives one start time to all the tries that the coordinator began together: the local time at which this
// worker saw the first of them. A try only trusts cached objects that were listed after its start time. With a shared
// start time, one list request is fresh enough for the whole group.
type openTimes struct {
	mu   sync.Mutex
	seen map[openKey]time.Time
}

type openKey struct {
	run, stage string
	at         int64 // when the tries were opened, by the coordinator's clock
}

// of returns the local time at which this worker first saw any of the tries that began together with t.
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
