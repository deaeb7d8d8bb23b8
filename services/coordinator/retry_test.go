package coordinator_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

func (r *rig) askRetry(request api.RetryRequest) *api.Started {
	r.t.Helper()
	started, err := r.Retry(r.t.Context(), request)
	require.NoError(r.t, err)
	return started
}

func TestRetriesFormOneLine(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.work()
	broken := worker.Fail("broken", "no")
	r.answer("a", broken)
	r.answer("b", broken)
	r.start("first", statePlan("a, b, c"))
	r.verdict("first")

	r.answer("a", nil)
	r.askRetry(api.RetryRequest{Run: "first", ID: "second"})
	assert.Equal(t, api.Degraded, r.verdict("second"))
	stop()
	r.lead()

	r.answer("b", worker.Working("applying"))
	var ten sync.WaitGroup
	answers := make([]*api.Started, 10)
	for i := range answers {
		ten.Go(func() {
			answers[i], _ = r.Retry(t.Context(), api.RetryRequest{Run: "first", ID: fmt.Sprint("third", i)})
		})
	}
	ten.Wait()
	third := r.report("second").RetriedBy
	for _, answer := range answers {
		require.NotNil(t, answer)
		assert.Equal(t, third, answer.Run)
	}
	assert.Equal(t, "second", r.report("first").RetriedBy)
	assert.Equal(t, "second", r.report(third).RetryOf)
	why, err := r.Why(t.Context(), "first")
	require.NoError(t, err)
	assert.Equal(t, third, why.Run)

	r.answer("b", nil)
	assert.Equal(t, api.Succeeded, r.verdict(third))
	for _, id := range []string{"first", third} {
		nothing := r.askRetry(api.RetryRequest{Run: id})
		assert.Equal(t, third, nothing.Run)
		assert.NotZero(t, nothing.Ended)
	}
	assert.Equal(t, "second", r.askRetry(api.RetryRequest{Run: "first", ID: "second"}).Run, "asked before")
	assert.Equal(t, 6, r.tried(), "a twice, b three times, c once")
	assert.Len(t, r.messages("muster.run.*.started"), 3)

	redone := r.askRetry(api.RetryRequest{Run: "first", Limit: "c", From: "apply"})
	assert.Equal(t, third, r.report(redone.Run).RetryOf, "finished work can still be redone, at the end of the line")
}

func TestARetryWithAnotherLimitAddsToTheRetryThatIsUnderWay(t *testing.T) {
	r := newRig(t)
	r.lead()
	r.work()
	r.answer("a", worker.Fail("broken", "no"))
	r.answer("b", worker.Fail("broken", "no"))
	r.start("first", statePlan("a, b, c"))
	r.verdict("first")
	r.answer("a", worker.Working("applying"))
	r.answer("b", nil)
	second := r.askRetry(api.RetryRequest{Run: "first", Limit: "a"}).Run
	assert.Equal(t, &api.Started{Run: second, Joined: true}, r.askRetry(api.RetryRequest{Run: "first", Limit: "a"}))
	assert.Equal(t, &api.Started{Run: second}, r.askRetry(api.RetryRequest{Run: "first", Limit: "b"}))
	r.answer("a", nil)
	assert.Equal(t, api.Succeeded, r.verdict(second))
}
