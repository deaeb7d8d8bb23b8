package bridge

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sync/singleflight"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/process/batch"
)

// recordTimeout is how long a try waits for other tries before publishing a job that they all share. Each of those
// tries must first record the job's id.
const recordTimeout = 5 * time.Second

// call identifies a function call. Tries with equal calls can share one Salt job.
type call struct {
	salt.Call
	run, stage string
	// once means that the job must not be published a second time under the same id. On a second publication, a master
	// older than Salt 3008 overwrites the job's list of minions. The bridge could then no longer tell which minions had
	// received the job.
	once bool
}

// launch is a Salt job that several tries share. It has an id, but has not been published yet.
type launch struct {
	id         string
	unrecorded atomic.Int64  // how many tries have yet to record the id
	recorded   chan struct{} // closed when unrecorded reaches zero
}

// publication identifies a job to publish. Concurrent requests with the same publication are combined into one batch.
type publication struct {
	call
	id string
}

// launcher lets the tries that are ready at the same time share one Salt job. Each try first calls reserve to get the
// job's id, and then calls send to publish the job.
type launcher struct {
	client       *salt.Client
	clock        clockwork.Clock
	launches     *batch.Keyed[call, *launch]
	publications *batch.Keyed[publication, salt.Job]
	publishing   singleflight.Group // by job id

	mu     sync.Mutex
	lastID time.Time // the time encoded in the last job id; always increases, so ids are unique
}

func newLauncher(client *salt.Client, clock clockwork.Clock) *launcher {
	l := &launcher{client: client, clock: clock}
	l.launches, l.publications = batch.NewKeyed(clock, l.newLaunch), batch.NewKeyed(clock, l.publish)
	return l
}

// reserve gets the id of a new shared job, and calls record with the id. It then waits, for at most recordTimeout,
// until the other tries that share the job have recorded the id too. All these tries then call send at about the same
// time, so one request publishes the job to all their minions.
func (l *launcher) reserve(ctx context.Context, c call, minion string, record func(id string) error) error {
	next, err := l.launches.Ask(ctx, c, minion)
	if err != nil {
		return err
	}
	err = record(next.id)
	remaining := next.unrecorded.Add(-1)
	if remaining == 0 {
		close(next.recorded)
	}
	if err != nil {
		return err
	}
	timeout := l.clock.NewTimer(recordTimeout)
	defer timeout.Stop()
	select {
	case <-next.recorded:
	case <-timeout.Chan():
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

// send publishes a job and reports whether the job went to the minion. The result is false if, for example, the job was
// already published without this minion.
func (l *launcher) send(ctx context.Context, c call, id, minion string) (bool, error) {
	job, err := l.publications.Ask(ctx, publication{c, id}, minion)
	return job.WentTo(minion), err
}

func (l *launcher) publish(ctx context.Context, p publication, minions []string) (salt.Job, error) {
	start := func() (salt.Job, error) {
		return l.client.Start(ctx, p.id, p.Call, minions...)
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
