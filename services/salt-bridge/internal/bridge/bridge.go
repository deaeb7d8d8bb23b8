// Package bridge holds the salt.* actions, the sources of targets and the watch on the master.
//
// The event stream makes things prompt, and nothing depends on it: all tries also look from time to time, at the
// same moment, so that they share their requests.
package bridge

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/process/batch"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// interval is how often the tries look when no event wakes them.
const interval = 10 * time.Second

// The reasons for which a Salt action fails, besides a timeout.
const (
	reasonKeyPending    = "key_pending"
	reasonKeyRejected   = "key_rejected"
	reasonKeyDenied     = "key_denied"
	reasonKeyMismatch   = "key_mismatch"
	reasonRefreshFailed = "refresh_failed"
	reasonStateFailed   = "state_failed"
	reasonStateError    = "state_error"
	reasonJobLost       = "job_lost"
	reasonMinionError   = "minion_error"
	reasonForbidden     = "forbidden"
)

// Options are the bridge's optional duties.
type Options struct {
	// Classify publishes the minions' requests to be classified.
	Classify bool
}

type bridge struct {
	Options
	w        *worker.Worker
	client   *salt.Client
	fleet    *fleet
	inbox    inbox
	launcher *launcher

	keys, accepts, deletions batch.Query[map[string]salt.Key]
	fingerprints             batch.Query[map[string][]string]
	pings                    batch.Query[salt.Answers[bool]]
	running                  batch.Query[salt.Answers[[]salt.Process]]
	jobs                     *batch.Keyed[string, salt.Job] // by job id
}

// Attach makes a worker serve the Salt actions and sources through a client.
func Attach(w *worker.Worker, client *salt.Client, options Options) {
	b := &bridge{Options: options, w: w, client: client, fleet: newFleet(w.Publish)}
	clock := w.Clock()
	b.keys = batch.New(clock, b.listKeys)
	b.accepts = batch.New(clock, client.Accept)
	b.deletions = batch.New(clock, client.Delete)
	b.fingerprints = batch.New(clock, client.Fingerprints)
	b.pings = batch.New(clock, b.ping)
	b.running = batch.New(clock, client.Running)
	b.launcher = newLauncher(client, clock)
	b.jobs = batch.NewKeyed(clock, func(ctx context.Context, jid string, _ []string) (salt.Job, error) {
		return client.Job(ctx, jid)
	})
	for _, run := range []func(context.Context) error{
		b.keys.Run, b.accepts.Run, b.deletions.Run, b.fingerprints.Run, b.pings.Run, b.running.Run, b.jobs.Run,
		b.launcher.launches.Run, b.launcher.publications.Run, b.watch, b.sweep,
	} {
		w.Watch(run)
	}

	const own = 2 * interval // a try's own timer, which the sweep forestalls
	worker.Handle(w, spec.Registered, own, failIfForbidden(b.registered))
	worker.Handle(w, spec.KeyAbsent, own, failIfForbidden(b.keyAbsent))
	worker.Handle(w, spec.Reachable, own, failIfForbidden(b.reachable))
	worker.Handle(w, spec.Refresh, own, failIfForbidden(b.refresh))
	worker.Handle(w, spec.State, own, failIfForbidden(b.state))
	worker.Supply(w, spec.Source, b.insist(b.minions))
	worker.Supply(w, spec.ControlSource, b.insist(b.controlledVMs))
	w.Doctor(b.examine)
}

// sweep has all tries look together. Left to their own timers, they would drift into ever more requests.
func (b *bridge) sweep(ctx context.Context) error {
	for ctx.Err() == nil {
		b.sleep(ctx, interval)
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
