package coordinator_test

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// rig is a bus on a clock that moves only when a test says so, with a worker for salt.state whose answers the test sets.
type rig struct {
	*bustest.Bus
	*client.Client
	t      *testing.T
	clock  *clockwork.FakeClock
	config coordinator.Config
	worker *worker.Worker

	mu      sync.Mutex
	answers map[string]error // by target; any other succeeds
	tries   map[string]bool  // by task id
	pillar  map[string]any   // the last that the worker was given
}

func newRig(t *testing.T, users ...access.Named) *rig {
	t.Parallel()
	r := &rig{Bus: bustest.Start(t, users...), t: t, clock: clockwork.NewFakeClock()}
	r.answers, r.tries = map[string]error{}, map[string]bool{}
	r.Clock, r.Client = r.clock, client.New(r.Conn)
	r.config = coordinator.Config{
		Catalog: services.Catalog(), Conn: r.Conn, Clock: r.clock, Log: r.Log, Store: store.Layout{Memory: true},
	}
	r.worker = worker.New(r.Worker(), saltspec.State.Service)
	worker.Handle(r.worker, saltspec.State, time.Hour, r.apply)
	return r
}

func (r *rig) apply(_ context.Context, t *worker.Task, p saltspec.StateParams) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tries[t.ID], r.pillar = true, p.Pillar
	return r.answers[t.Target]
}

func (r *rig) lead() (stop func()) {
	config := r.config
	return r.Go(func(ctx context.Context) error { return coordinator.Run(ctx, config) })
}

func (r *rig) work() (stop func()) { return r.Go(r.worker.Run) }

func (r *rig) answer(target string, answer error) {
	r.mu.Lock()
	r.answers[target] = answer
	r.mu.Unlock()
	r.worker.Wake(target)
}

func (r *rig) tried() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.tries)
}

func statePlan(targets string) string {
	return "targets: {all: [" + targets + "]}\nstages: [{name: apply, action: salt.state, targets: all, with: {states: ntp}}]"
}

func request(id, plan string) api.StartRequest {
	return api.StartRequest{ID: id, Plan: client.Plan([]byte(plan))}
}

// start starts a run, and waits for its first decisions. The answer to the request does not promise them: a new leader
// answers at once, but decides nothing until it has read the stored commands.
func (r *rig) start(id, plan string) *api.Started {
	r.t.Helper()
	started, err := r.Start(r.t.Context(), request(id, plan))
	require.NoError(r.t, err)
	if !started.Joined {
		r.await(started.Run + ".*.>")
	}
	return started
}

func (r *rig) publish(subject string, body any) uint64 {
	r.t.Helper()
	data, isText := body.(string)
	if !isText {
		encoded, _ := json.Marshal(body)
		data = string(encoded)
	}
	ack, err := r.JS.Publish(r.t.Context(), subject, []byte(data))
	require.NoError(r.t, err)
	return ack.Sequence
}

// await returns once the log has a record on a subject under muster.run.
func (r *rig) await(subject string) (record api.Record) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	query := store.Query{Stream: api.StreamLog, Subjects: "muster.run." + subject}
	require.NoError(r.t, store.Follow(ctx, r.JS, query, func(m store.Message) error {
		require.NoError(r.t, json.Unmarshal(m.Data, &record))
		return store.ErrEnough
	}), subject)
	return record
}

func (r *rig) verdict(run string) api.Status {
	r.t.Helper()
	return r.await(run + ".finished").Status
}

// ask makes a request as the nats CLI does.
func (r *rig) ask(subject, body string) string {
	r.t.Helper()
	_, err := r.Runs(r.t.Context()) // which waits for a leader
	require.NoError(r.t, err)
	answer, err := r.Conn.Request(subject, []byte(body), time.Minute)
	require.NoError(r.t, err)
	return string(answer.Data)
}

// tick moves the clock on, once the coordinator has done with all that came before.
func (r *rig) tick(d time.Duration) {
	_, err := r.Runs(r.t.Context())
	require.NoError(r.t, err)
	require.NoError(r.t, r.clock.BlockUntilContext(r.t.Context(), 1))
	r.clock.Advance(d)
}

func code(code string) error { return &api.Error{Code: code} }

// openTasks returns the open tries of a run, as a worker would read them.
func (r *rig) openTasks(run string) []store.Task {
	open, err := store.ReadOpenTasks(r.t.Context(), r.JS, run)
	require.NoError(r.t, err)
	return slices.Collect(maps.Values(open))
}
