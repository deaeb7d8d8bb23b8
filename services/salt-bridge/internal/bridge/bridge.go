// Package bridge implements the salt.* actions and the Salt sources of targets, and watches the master's events.
//
// The event stream only makes the bridge react sooner; correctness does not depend on it. Every try also polls the
// master. All tries poll at the same moment, so that their requests can be batched.
package bridge

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/process/batch"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// pollInterval is how often a try polls the master when no event wakes the try.
const pollInterval = 10 * time.Second

// Options turn on optional features of the bridge.
type Options struct {
	// Classify makes the bridge publish the classify and declassify requests that minions send.
	Classify bool
}

type bridge struct {
	Options
	w        *worker.Worker
	client   *salt.Client
	tracker  *tracker
	inbox    inbox
	launcher *launcher

	// Each of these batches the concurrent calls of all tries into one request to salt-api.
	keys, accepts, deletions batch.Query[map[string]salt.Key]
	fingerprints             batch.Query[map[string][]string]
	pings                    batch.Query[salt.Answers[bool]]
	bootIDs                  batch.Query[salt.Answers[string]]
	running                  batch.Query[salt.Answers[[]salt.Process]]
	jobs                     *batch.Keyed[string, salt.Job] // by job id
}

// Attach registers the Salt actions, sources and doctor check with a worker. They all call salt-api through client.
func Attach(w *worker.Worker, client *salt.Client, options Options) {
	b := &bridge{Options: options, w: w, client: client, tracker: newTracker(w.Publish)}
	clock := w.Clock()
	b.keys = batch.New(clock, b.listKeys)
	b.accepts = batch.New(clock, client.Accept)
	b.deletions = batch.New(clock, client.Delete)
	b.fingerprints = batch.New(clock, client.Fingerprints)
	b.pings = batch.New(clock, b.ping)
	b.running = batch.New(clock, client.Running)
	b.bootIDs = batch.New(clock, client.BootIDs)
	b.launcher = newLauncher(client, clock)
	b.jobs = batch.NewKeyed(clock, func(ctx context.Context, jid string, _ []string) (salt.Job, error) {
		return client.Job(ctx, jid)
	})
	for _, run := range []func(context.Context) error{
		b.keys.Run, b.accepts.Run, b.deletions.Run, b.fingerprints.Run, b.pings.Run, b.running.Run, b.jobs.Run,
		b.bootIDs.Run, b.launcher.launches.Run, b.launcher.publications.Run, b.watch, b.pollTogether,
	} {
		w.Watch(run)
	}

	// fallbackInterval is the period of each try's own poll timer. It is longer than pollInterval, so pollTogether
	// normally wakes the try before that timer fires.
	const fallbackInterval = 2 * pollInterval
	worker.Handle(w, spec.Registered, fallbackInterval, failIfForbidden(b.registered))
	worker.Handle(w, spec.KeyAbsent, fallbackInterval, failIfForbidden(b.keyAbsent))
	worker.Handle(w, spec.Reachable, fallbackInterval, failIfForbidden(b.reachable))
	worker.Handle(w, spec.Refresh, fallbackInterval, failIfForbidden(b.refresh))
	worker.Handle(w, spec.State, fallbackInterval, failIfNoSuchState(failIfForbidden(b.state)))
	worker.Handle(w, spec.Highstate, fallbackInterval, failIfForbidden(b.highstate))
	worker.Handle(w, spec.Call, fallbackInterval, failIfForbidden(b.callFunction))
	worker.Handle(w, spec.Reboot, fallbackInterval, failIfForbidden(b.reboot))
	worker.Supply(w, spec.Source, b.withRetries(b.minions))
	worker.Supply(w, spec.ControlSource, b.withRetries(b.controlledVMs))
	w.Doctor(b.doctor)
}

// pollTogether wakes all tries at once, every pollInterval. With separate timers the tries would drift apart, and their
// requests could no longer be batched.
func (b *bridge) pollTogether(ctx context.Context) error {
	for ctx.Err() == nil {
		b.sleep(ctx, pollInterval)
		b.wakeAll()
	}
	return ctx.Err()
}

func (b *bridge) wakeAll() {
	for _, target := range b.w.Targets() {
		b.w.Wake(target)
	}
}

func (b *bridge) sleep(ctx context.Context, d time.Duration) {
	select {
	case <-b.w.Clock().After(d):
	case <-ctx.Done():
	}
}
