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

// largeSkew is the difference between two clocks from which `muster doctor` mentions it.
const largeSkew = 30 * time.Second

// reading is what another machine's clock showed at a moment of the worker's own clock. Only the time that has passed
// since is taken from the worker's clock. That time is monotonic, so the worker's clock may be wrong, or be stepped.
type reading struct {
	clock        clockwork.Clock
	theirs, ours time.Time
}

// now returns what the other clock shows now.
func (r *reading) now() time.Time { return r.theirs.Add(r.clock.Now().Sub(r.ours)) }

// simulated tells whether the program moves the worker's clock itself. The coordinator then has the same clock, and the
// real time that NATS keeps says nothing about it.
func (w *Worker) simulated() bool {
	_, ok := w.cfg.Clock.(interface{ Advance(time.Duration) })
	return ok
}

// coordinatorClock reads the coordinator's clock from a task message that was stored so long ago.
func (w *Worker) coordinatorClock(msg task.Message, age time.Duration) *reading {
	now := w.cfg.Clock.Now()
	if w.simulated() {
		return &reading{w.cfg.Clock, now, now}
	}
	return &reading{w.cfg.Clock, cmp.Or(msg.Sent, msg.Opened).Add(max(age, 0)), now}
}

// busClock reads the clock of the NATS server that stores the tasks.
func (w *Worker) busClock(ctx context.Context, js jetstream.JetStream) (*reading, error) {
	log, err := js.Stream(ctx, api.StreamLog)
	if err != nil {
		return nil, fmt.Errorf("ask NATS for the time: %w", err)
	}
	return &reading{w.cfg.Clock, log.CachedInfo().TimeStamp, w.cfg.Clock.Now()}, nil
}

// eventTime returns the time for an event that belongs to no try. It is the coordinator's, once a task has shown it,
// and until then the NATS server's.
func (w *Worker) eventTime() time.Time {
	if latest := w.latestReading.Load(); latest != nil && !w.simulated() {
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
