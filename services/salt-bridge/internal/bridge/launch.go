package bridge

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sync/singleflight"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/process/batch"
)

// recordPatience is how long a job waits for the slowest of its tries to record its id.
const recordPatience = 5 * time.Second

// call is what tries must have in common to share a job.
type call struct {
	run, stage, function, args string
	// once keeps the job from being published a second time. A master before 3008 would then forget to which minions
	// it went first, and nothing could tell whether one of them has had it.
	once bool
}

// launch is a job that has an id and has not been sent.
type launch struct {
	id         string
	unrecorded atomic.Int64 // tries
	recorded   chan struct{}
}

type publication struct {
	call
	id string
}

// launcher gives the tries that are ready at the same time one job between them.
type launcher struct {
	client       *salt.Client
	clock        clockwork.Clock
	launches     *batch.Keyed[call, *launch]
	publications *batch.Keyed[publication, salt.Job]
	publishing   singleflight.Group // by job id

	mu     sync.Mutex
	lastID time.Time
}

func newLauncher(client *salt.Client, clock clockwork.Clock) *launcher {
	l := &launcher{client: client, clock: clock}
	l.launches, l.publications = batch.NewKeyed(clock, l.newLaunch), batch.NewKeyed(clock, l.publish)
	return l
}

// reserve passes the id of a new job to record. It returns once the other tries of that job have recorded the id too,
// so that they ask for its publication together.
func (l *launcher) reserve(ctx context.Context, c call, minion string, record func(id string) error) error {
	next, err := l.launches.Ask(ctx, c, minion)
	if err != nil {
		return err
	}
	err = record(next.id)
	if next.unrecorded.Add(-1) == 0 {
		close(next.recorded)
	}
	if err != nil {
		return err
	}
	patience := l.clock.NewTimer(recordPatience)
	defer patience.Stop()
	select {
	case <-next.recorded:
	case <-patience.Chan():
	case <-ctx.Done():
	}
	return nil
}

func (l *launcher) newLaunch(_ context.Context, _ call, minions []string) (*launch, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastID = l.lastID.Add(time.Microsecond)
	if now := l.clock.Now(); now.After(l.lastID) {
		l.lastID = now
	}
	next := &launch{id: salt.JobID(l.lastID), recorded: make(chan struct{})}
	next.unrecorded.Store(int64(len(minions)))
	return next, nil
}

// send publishes a job, and tells whether it has gone to the minion. It may have gone out earlier, without that minion.
func (l *launcher) send(ctx context.Context, c call, id, minion string) (bool, error) {
	job, err := l.publications.Ask(ctx, publication{c, id}, minion)
	return job.WentTo(minion), err
}

func (l *launcher) publish(ctx context.Context, p publication, minions []string) (salt.Job, error) {
	start := func() (salt.Job, error) {
		return l.client.Start(ctx, p.id, p.function, json.RawMessage(p.args), minions...)
	}
	if !p.once {
		return start()
	}
	job, err, _ := l.publishing.Do(p.id, func() (any, error) {
		if cached, err := l.client.Job(ctx, p.id); err != nil || cached.Published {
			return cached, err
		}
		return start()
	})
	return job.(salt.Job), err
}
