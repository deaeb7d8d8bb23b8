package coordinator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestTheTasksOfACommitShareOneMessage(t *testing.T) {
	r := newRig(t)
	r.lead()
	r.start("job", statePlan("'h[1:200]'"))
	r.await("job.try.apply.h200")
	assert.Len(t, r.openTasks("job"), 200)
	assert.Len(t, r.messages(task.Address{}.Filter()), 1)

	r.work()
	assert.Equal(t, api.Succeeded, r.verdict("job"))
	assert.Empty(t, r.openTasks("job"))
	assert.Equal(t, 200, r.tried())
}

func TestATryCanBeLookedUpOnlyWhileItIsOpen(t *testing.T) {
	r := newRig(t)
	r.lead()
	r.start("job", statePlan("a, b"))
	r.await("job.try.apply.b")
	open := r.openTasks("job")
	require.Len(t, open, 2)
	for _, want := range open {
		got, err := store.ReadOpenTask(t.Context(), r.JS, want.Sequence, want.ID)
		require.NoError(t, err)
		assert.Equal(t, want.Message, got.Message)
	}

	ended, other := open[0], open[1]
	outcome := api.Outcome{Run: "job", Stage: "apply", Try: 1, Task: ended.ID, Result: api.Result{Status: api.Succeeded}}
	r.publish(api.EventSubject(api.NounMinion, api.WhatResult, ended.Target),
		api.NewEvent("1", "salt-bridge", api.NounMinion, api.WhatResult, ended.Target, outcome))
	r.await("job.ended.apply." + ended.Target)
	_, err := store.ReadOpenTask(t.Context(), r.JS, ended.Sequence, ended.ID)
	require.ErrorIs(t, err, code(api.CodeNotFound))
	_, err = store.ReadOpenTask(t.Context(), r.JS, other.Sequence, other.ID)
	assert.NoError(t, err)
}
