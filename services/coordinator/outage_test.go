package coordinator_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

func TestTimeWithoutALeaderCountsAgainstNobody(t *testing.T) {
	t.Parallel()
	for name, gap := range map[string]time.Duration{"an outage": 24 * time.Hour, "a clock that is behind": -time.Hour} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			stop := r.lead()
			r.start("job", `
targets: {all: [a]}
stages:
  - {name: wait, action: event.wait, targets: all, with: {event: done}, timeout: 10m, ignore_errors: true}
  - {name: apply, action: salt.state, targets: all, with: {states: ntp}, timeout: 8m, after: [], ignore_errors: true}`)
			stop()
			r.clock = clockwork.NewFakeClockAt(r.clock.Now().Add(gap))
			r.config.Clock = r.clock
			r.lead()
			resumed := r.await("job.extended").Time
			r.tick(9 * time.Minute)
			r.tick(time.Minute)
			assert.Equal(t, 10*time.Minute, r.await("job.ended.wait.a").Time.Sub(resumed))
			assert.Equal(t, 10*time.Minute, r.await("job.ended.apply.a").Time.Sub(resumed))
		})
	}
}

// steppedClock is the real clock after the system's time has been set: its monotonic reading goes on as before.
type steppedClock struct {
	clockwork.Clock
	seconds atomic.Uint64
}

func (c *steppedClock) Now() time.Time {
	now := time.Now()
	*(*uint64)(unsafe.Pointer(&now)) += c.seconds.Load() << 30 // package time offers no way to make such a value
	return now
}

func TestSettingTheCoordinatorsClockEndsNoWait(t *testing.T) {
	r := newRig(t)
	clock := &steppedClock{Clock: clockwork.NewRealClock()}
	r.config.Clock = clock
	r.lead()
	r.start("job", eventPlan)
	clock.seconds.Store(24 * 60 * 60)
	r.publish("muster.event.custom.done.a", "")
	assert.Contains(t, r.await("job.extended").Message, "deadlines move by 24h")
	r.publish("muster.event.custom.done.b", "")
	assert.Equal(t, api.Succeeded, r.verdict("job"))
}

const tenMinutePlan = `
targets: {all: [a]}
stages: [{name: apply, action: salt.state, targets: all, with: {states: ntp}, timeout: 10m}]`

// looks replaces the worker by one that begins a change in its first look, and sends each look to the test.
func (r *rig) looks() <-chan *worker.Task {
	looks := make(chan *worker.Task, 100)
	var begun atomic.Bool
	r.worker = worker.New(r.Worker(), saltspec.State.Service)
	look := func(ctx context.Context, t *worker.Task, p saltspec.StateParams) error {
		if !begun.Swap(true) {
			assert.NoError(r.t, t.Change("job", "sent", func() error { return nil }))
		}
		defer func() { looks <- t }()
		return r.apply(ctx, t, p)
	}
	worker.Handle(r.worker, saltspec.State, time.Hour, look)
	r.answer("a", worker.Working("applying"))
	return looks
}

func TestATryThatRunsOutByItsOldDeadlineGoesOn(t *testing.T) {
	t.Parallel()
	for verdict, answer := range map[api.Status]error{api.Succeeded: nil, api.Failed: worker.Working("applying")} {
		t.Run(string(verdict), func(t *testing.T) {
			r := newRig(t)
			looks, stop := r.looks(), r.lead()
			r.work()
			r.start("job", tenMinutePlan)
			first := <-looks
			stop()
			r.clock.Advance(6 * time.Minute)
			r.lead()
			r.await("job.extended")
			r.clock.Advance(4 * time.Minute)
			r.await("job.extended.apply.a")
			for <-looks == first { // until the worker has taken the try up again
				require.Equal(t, api.Running, r.report("job").Status)
			}
			if r.answer("a", answer); answer != nil {
				r.clock.Advance(6 * time.Minute)
			}
			assert.Equal(t, verdict, r.verdict("job"))
			assert.Equal(t, map[string]any{"job": "sent"}, r.await("job.ended.apply.a").Result.Changes)
			assert.Equal(t, 1, r.tried())
		})
	}
}

func TestAChangeThatBeginsLateHasItsWholeTimeout(t *testing.T) {
	r := newRig(t)
	r.looks()
	r.lead()
	r.start("job", tenMinutePlan)
	r.tick(9 * time.Minute)
	r.work()
	r.await("job.extended.apply.a")
	asked, _ := bustest.Await(r.Bus, "muster.event.minion.progress.a", 0, func(api.Outcome) bool { return true })
	assert.WithinDuration(t, r.clock.Now().Add(10*time.Minute), asked.Deadline, 0)
	r.tick(9 * time.Minute) // past the first deadline and its grace
	r.answer("a", nil)
	assert.Equal(t, api.Succeeded, r.verdict("job"))
}

// skewedCommands is a bus whose commands are stored by a server with another time.
type skewedCommands struct {
	jetstream.JetStream
	skew time.Duration
}

func (s skewedCommands) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := s.JetStream.Stream(ctx, name)
	if err == nil && name == api.StreamCommands {
		stream.CachedInfo().TimeStamp = stream.CachedInfo().TimeStamp.Add(s.skew)
	}
	return stream, err
}

func TestAStartIsPlacedAmongTheEventsAlthoughTheServersClocksDiffer(t *testing.T) {
	r := newRig(t)
	before := r.publish("muster.event.custom.done.a", "")
	<-time.After(time.Second) // NATS has only the real clock, and the correction is as exact as an answer is quick
	stored := time.Now()
	<-time.After(time.Second)
	r.publish("muster.event.custom.done.b", "")
	for _, skew := range []time.Duration{0, 7 * time.Minute, -7 * time.Minute} {
		last, err := journal.EventsBefore(t.Context(), skewedCommands{r.JS, skew}, stored.Add(skew))
		require.NoError(t, err)
		assert.Equal(t, before, last, skew)
	}
}
