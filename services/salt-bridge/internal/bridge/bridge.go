// Package bridge holds the salt.* actions, the sources of targets and the watch on the master.
//
// The event stream makes things prompt, and nothing depends on it: all tries also look from time to time, at the
// same moment, so that they share their requests.
package bridge

import (
	"context"
	"fmt"
	"time"

	"github.com/muster-fleet/muster/internal/salt"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/internal/batch"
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
)

// Options are the bridge's optional duties.
type Options struct {
	// Classify publishes the minions' requests to be classified.
	Classify bool
}

type bridge struct {
	Options
	w      *worker.Worker
	client *salt.Client
	fleet  *fleet
	inbox  inbox

	keys, accepts, deletions batch.Query[map[string]salt.Key]
	fingerprints             batch.Query[map[string][]string]
	pings                    batch.Query[map[string]bool]
	running                  batch.Query[map[string][]salt.Process]
	starts                   *batch.Keyed[publication, map[string]bool]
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
	b.starts = batch.NewKeyed(clock, b.start)
	b.jobs = batch.NewKeyed(clock, func(ctx context.Context, jid string, _ []string) (salt.Job, error) {
		return client.Job(ctx, jid)
	})
	for _, run := range []func(context.Context) error{
		b.keys.Run, b.accepts.Run, b.deletions.Run, b.fingerprints.Run, b.pings.Run, b.running.Run, b.starts.Run, b.jobs.Run,
		b.watch, b.sweep,
	} {
		w.Watch(run)
	}

	const own = 2 * interval // a try's own timer, which the sweep forestalls
	worker.Handle(w, action.SaltRegistered, own, b.registered)
	worker.Handle(w, action.SaltKeyAbsent, own, b.keyAbsent)
	worker.Handle(w, action.SaltReachable, own, b.reachable)
	worker.Handle(w, action.SaltRefresh, own, b.refresh)
	worker.Handle(w, action.SaltState, own, b.state)
	worker.Supply(w, action.SaltSource, b.insist(b.minions))
	worker.Supply(w, action.SaltControlSource, b.insist(b.controlledVMs))
	w.Doctor(b.examine)
}

// examine tries the wheel and runner clients, and the login on the way. It sends nothing to any minion.
func (b *bridge) examine(ctx context.Context) (string, error) {
	keys, err := b.client.Keys(ctx)
	if err == nil {
		_, err = b.client.Job(ctx, salt.JobID("doctor", b.w.Clock().Now(), 0))
	}
	if err != nil {
		return "", fmt.Errorf("%w; check MUSTER_SALT_URL, _USERNAME, _PASSWORD, _EAUTH and _CA_FILE", err)
	}
	return fmt.Sprintf("%d of %d keys accepted", len(acceptedIDs(keys)), len(keys)), nil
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
