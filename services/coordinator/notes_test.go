package coordinator_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// serve runs a worker in which fn serves salt.state.
func (r *rig) serve(fn func(context.Context, *worker.Task) error) (stop func()) {
	w := worker.New(r.Worker(), saltspec.State.Service)
	worker.Handle(w, saltspec.State, time.Hour, func(ctx context.Context, t *worker.Task, _ saltspec.StateParams) error {
		return fn(ctx, t)
	})
	return r.Go(w.Run)
}

func (r *rig) retry(request api.RetryRequest) api.Result {
	r.t.Helper()
	_, err := r.Retry(r.t.Context(), request)
	require.NoError(r.t, err)
	r.verdict(request.ID)
	return *r.await(request.ID + ".ended.>").Result
}

func TestANoteLastsUntilItsWorkSucceeds(t *testing.T) {
	r := newRig(t)
	stopLeader := r.lead()
	stopWorker := r.serve(func(ctx context.Context, t *worker.Task) error {
		if err := t.Remember(ctx, "job", "4711"); err != nil {
			return err
		}
		return worker.Working("sent")
	})
	r.start("first", "targets: {all: [n1]}\n"+
		"stages: [{name: apply, action: salt.state, targets: all, retries: 3, retry_delay: 0s, with: {states: ntp}}]")
	r.await("first.remembered.apply.n1")
	stopWorker()
	stopLeader()

	r.lead()
	r.serve(func(_ context.Context, t *worker.Task) error {
		t.Say("job %q", t.Remembered("job"))
		if t.Run == "first" {
			return worker.Fail(api.ReasonOutcomeUnknown, "job %q", t.Remembered("job"))
		}
		return nil
	})
	ended := r.await("first.ended.>")
	assert.Equal(t, `job "4711"`, ended.Result.Message)
	assert.Equal(t, 1, ended.Try, "an unknown outcome is not retried automatically")
	require.Equal(t, api.Failed, r.verdict("first"))
	assert.Equal(t, `job "4711"`, r.retry(api.RetryRequest{Run: "first", ID: "second"}).Message)
	assert.Equal(t, `job ""`, r.retry(api.RetryRequest{Run: "second", ID: "third", Limit: "n1", From: "apply"}).Message)
}

func TestATargetIsNotBlamedForANoteThatNoCoordinatorTook(t *testing.T) {
	r := newRig(t)
	stopLeader := r.lead()
	r.start("run", statePlan("n1"))
	r.await("run.try.>")
	stopLeader()

	looking := make(chan struct{}, 8)
	r.serve(func(ctx context.Context, t *worker.Task) error {
		looking <- struct{}{}
		if t.Last() {
			return t.Begin(func() error { return nil })
		}
		return t.Remember(ctx, "job", "4711")
	})
	<-looking
	r.clock.Advance(saltspec.State.Timeout)
	<-looking
	r.lead()
	assert.Equal(t, api.Succeeded, r.verdict("run"))
}

func TestAWorkerReadsThePlanOnceForAllTargets(t *testing.T) {
	r := newRig(t)
	r.lead()
	var derived atomic.Int32
	r.serve(func(ctx context.Context, t *worker.Task) error {
		count, err := worker.FromPlan(ctx, t, func(p *plan.Plan) int {
			derived.Add(1)
			return len(p.Targets)
		})
		t.Say("%d", count)
		return err
	})
	// The second plan is too large for a record.
	for _, count := range []int{3, 20000} {
		id := strconv.Itoa(count)
		start := request(id, statePlan(`"n[1:`+id+`]"`))
		start.Limit = "n1,n2"
		_, err := r.Start(t.Context(), start)
		require.NoError(t, err)
		require.Equal(t, api.Succeeded, r.verdict(id))
		assert.Equal(t, id, r.await(id+".ended.>").Result.Message)
	}
	assert.EqualValues(t, 2, derived.Load())
}
