package worker

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// largeSkew is the smallest difference between two clocks that `muster doctor` mentions.
const largeSkew = 30 * time.Second

// remoteClock estimates another machine's clock from one sample. It adds the time that has passed on the worker's clock
// since the sample. That interval is monotonic, so the estimate holds even if the worker's clock is wrong or is reset.
type remoteClock struct {
	clock        clockwork.Clock // the worker's own clock
	theirs, ours time.Time       // what the two clocks showed at the same moment
}

// now returns what the other clock shows now.
func (r *remoteClock) now() time.Time { return r.theirs.Add(r.clock.Now().Sub(r.ours)) }

// simulated tells whether the worker has a fake clock. The coordinator then shares that clock, and the real timestamps
// from NATS do not apply.
func (w *Worker) simulated() bool {
	_, ok := w.cfg.Clock.(interface{ Advance(time.Duration) })
	return ok
}

// coordinatorClock estimates the coordinator's clock from a task message. age is how long ago the message was stored.
func (w *Worker) coordinatorClock(msg task.Message, age time.Duration) *remoteClock {
	now := w.cfg.Clock.Now()
	if w.simulated() {
		return &remoteClock{w.cfg.Clock, now, now}
	}
	return &remoteClock{w.cfg.Clock, cmp.Or(msg.Sent, msg.Opened).Add(max(age, 0)), now}
}

// busClock reads the clock of the NATS server that stores the tasks.
func (w *Worker) busClock(ctx context.Context, js jetstream.JetStream) (*remoteClock, error) {
	log, err := js.Stream(ctx, api.StreamLog)
	if err != nil {
		return nil, fmt.Errorf("read the NATS server's clock: %w", err)
	}
	return &remoteClock{w.cfg.Clock, log.CachedInfo().TimeStamp, w.cfg.Clock.Now()}, nil
}

// eventTime returns the timestamp for an event that belongs to no try. It uses the coordinator's clock, as estimated from
// the latest new task message. Until such a message has arrived, it uses the NATS server's clock.
func (w *Worker) eventTime() time.Time {
	if latest := w.eventClock.Load(); latest != nil && !w.simulated() {
		return latest.now()
	}
	return w.cfg.Clock.Now()
}

// skew describes a large difference between the worker's clock and the NATS server's, or returns "".
func (w *Worker) skew(ctx context.Context) string {
	bus, err := w.busClock(ctx, w.js)
	if err != nil || w.simulated() {
		return ""
	}
	switch ahead := bus.ours.Sub(bus.theirs).Round(time.Second); {
	case ahead >= largeSkew:
		return "its clock is " + task.Span(ahead) + " ahead of the NATS server's"
	case ahead <= -largeSkew:
		return "its clock is " + task.Span(-ahead) + " behind the NATS server's"
	}
	return ""
}
