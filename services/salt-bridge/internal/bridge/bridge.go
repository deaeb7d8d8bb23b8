// Package bridge holds the salt.* actions and the watch on the master.
//
// The event stream makes things prompt, and nothing depends on it: each try also asks from time to time, through
// queries that all tries share.
package bridge

import (
	"time"

	"github.com/muster-fleet/muster/internal/salt"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/internal/batch"
)

const (
	// interval is how often a try looks when no event wakes it.
	interval = 10 * time.Second
	// spacing is the least time between two shared queries of one kind.
	spacing = time.Second
)

// The reasons for which a Salt action fails, besides a timeout.
const (
	reasonKeyRejected   = "key_rejected"
	reasonRefreshFailed = "refresh_failed"
	reasonStateFailed   = "state_failed"
	reasonStateError    = "state_error"
	reasonJobLost       = "job_lost"
)

type bridge struct {
	w       *worker.Worker
	client  *salt.Client
	fleet   *fleet
	inbox   inbox
	keys    *batch.Query[salt.Key]
	pings   *batch.Query[bool]
	running *batch.Query[[]salt.Process]
}

// Attach makes a worker serve the Salt actions through a client.
func Attach(w *worker.Worker, client *salt.Client) {
	b := &bridge{w: w, client: client, fleet: newFleet(w.Publish)}
	b.keys = batch.New(w.Clock(), spacing, b.listKeys)
	b.pings = batch.New(w.Clock(), spacing, b.ping)
	b.running = batch.New(w.Clock(), spacing, client.Running)

	w.Watch(b.keys.Run)
	w.Watch(b.pings.Run)
	w.Watch(b.running.Run)
	w.Watch(b.watch)
	worker.Handle(w, action.SaltRegistered, interval, b.registered)
	worker.Handle(w, action.SaltReachable, interval, b.reachable)
	worker.Handle(w, action.SaltRefresh, interval, b.refresh)
	worker.Handle(w, action.SaltState, interval, b.state)
}
