package coordinator_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	maasspec "github.com/muster-fleet/muster/services/maas-watcher/spec"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

func sourcePlan(source string) string {
	return "targets: {all: " + source + "}\nstages: [{name: apply, action: salt.state, targets: all, with: {states: ntp}}]"
}

// supply has the worker answer for the salt source: with as many minions as the query says, or with a fault.
func (r *rig) supply() (asked *atomic.Int32) {
	asked = new(atomic.Int32)
	worker.Supply(r.worker, saltspec.Source, func(_ context.Context, query saltspec.Target) (found []api.Found, _ error) {
		var count int
		switch _, err := fmt.Sscan(string(query), &count); {
		case query == "down":
			return nil, errors.New("no answer")
		case query == "odd":
			return []api.Found{{Name: "a[1:2]"}}, nil
		case err != nil:
			return nil, worker.Fail(api.ReasonInvalid, "no such grain")
		}
		for i := range count + int(asked.Add(1)) - 1 {
			found = append(found, api.Found{Name: fmt.Sprintf("m%d.%0240d", i, 0)})
		}
		return found, nil
	})
	r.lead()
	r.work()
	require.Eventually(r.t, func() bool {
		held, _ := lease.Held(r.t.Context(), r.JS, "salt-bridge")
		return held
	}, time.Minute, 10*time.Millisecond)
	return asked
}

func TestASourceIsAskedOnceAndMayBeLargerThanAMessage(t *testing.T) {
	r := newRig(t)
	asked := r.supply()
	start := request("once", sourcePlan("{salt: '5000'}"))
	start.Limit = "m499*"
	for _, joins := range []bool{false, true} {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		started, err := r.Start(ctx, start)
		require.NoError(t, err)
		assert.Equal(t, joins, started.Joined)
		assert.Equal(t, 11, r.await("once.finished").Summary.Stages[0].Succeeded)
	}
	assert.EqualValues(t, 1, asked.Load())
	start.Limit = "m1*"
	_, err := r.Start(t.Context(), start)
	assert.ErrorIs(t, err, code(api.CodeConflict))
}

func TestASourceThatGivesNothingOfUseStartsNoRun(t *testing.T) {
	r := newRig(t)
	asked := r.supply()
	for query, want := range map[string]*api.Error{
		"0":    {Code: api.CodeBadPlan, Message: "plan:1: the salt source gives group all no targets; if it may"},
		"G@x":  {Code: api.CodeBadPlan, Message: "plan:1: the salt source of group all: no such grain"},
		"odd":  {Code: api.CodeBadPlan, Message: "plan:1: a[1:2], from the salt source: a target's name"},
		"down": {Code: api.CodeBackend, Message: "plan:1: the salt source of group all: no answer"},
	} {
		_, err := r.Start(t.Context(), request("", sourcePlan("{salt: '"+query+"'}")))
		require.ErrorIs(t, err, want)
		assert.Contains(t, err.Error(), want.Message)
	}
	assert.JSONEq(t, `{"runs": []}`, r.ask(api.SubjectRunList, ""))

	asked.Store(0)
	r.start("empty", sourcePlan("{salt: '0', optional: yes}"))
	assert.Equal(t, api.Succeeded, r.verdict("empty"))
}

const filePlan = "targets: {all: [a]}\nstages: [{name: s, action: maas.deploy, targets: all, with: {user_data: {file: f}}}]"

func TestAFileReachesOnlyItsOwnRunAndItsRetriesAndGoesWithThem(t *testing.T) {
	r := newRig(t)
	r.config.Retain = 2 * time.Second
	r.lead()
	deployer, got := worker.New(r.Worker(), maasspec.Deploy.Service), make(chan any, 3)
	deploy := func(_ context.Context, _ *worker.Task, p maasspec.DeployParams) error {
		got <- p.UserData
		return worker.Fail("no", "so that it can be retried")
	}
	worker.Handle(deployer, maasspec.Deploy, time.Hour, deploy)
	r.Go(deployer.Run)
	hash, err := r.Upload(t.Context(), "own", []byte("password: hunter2"))
	require.NoError(t, err)
	for _, id := range []string{"own", "other"} {
		start := request(id, filePlan)
		start.Attachments, _ = json.Marshal(api.Attachments{Files: map[string]string{"f": hash}})
		_, err = r.Start(t.Context(), start)
		require.NoError(t, err)
	}
	assert.Equal(t, api.ReasonInvalid, r.await("other.ended.>").Result.Reason)
	assert.Equal(t, api.Failed, r.verdict("own"))

	r.clock.Advance(time.Second)
	_, err = r.Retry(t.Context(), api.RetryRequest{Run: "own", ID: "again"})
	require.NoError(t, err)
	r.verdict("again")
	assert.Equal(t, []any{"password: hunter2", "password: hunter2"}, []any{<-got, <-got})

	files, err := r.JS.ObjectStore(t.Context(), api.BucketFiles)
	require.NoError(t, err)
	stored := func() bool { // reading the content would wait a minute if the sweep deleted it just then
		_, err := files.GetInfo(t.Context(), blob.FileName("own", hash))
		return err == nil
	}
	r.clock.Advance(1500 * time.Millisecond)
	require.Eventually(t, func() bool {
		_, err := r.Get(t.Context(), "other")
		return errors.Is(err, code(api.CodeNotFound))
	}, time.Minute, 20*time.Millisecond)
	_, err = r.Get(t.Context(), "own")
	require.NoError(t, err, "a run is kept for as long as its retry")
	assert.True(t, stored(), "the retry may still be retried")
	r.clock.Advance(time.Second)
	assert.Eventually(t, func() bool { return !stored() }, time.Minute, 20*time.Millisecond)
}

func TestTheLogConfirmsNoGuessAtAFileYetTheSameFileJoinsItsRun(t *testing.T) {
	r := newRig(t)
	r.lead()
	start := func(id, content string) (*api.Started, error) {
		hash, err := r.Upload(t.Context(), id, []byte(content))
		assert.NoError(t, err)
		start := request(id, filePlan)
		start.Attachments, _ = json.Marshal(api.Attachments{Files: map[string]string{"f": hash}})
		return r.Start(t.Context(), start)
	}
	const content = "password: hunter2"
	var together errgroup.Group
	for _, id := range []string{"one", "one", "one", "one", "two"} {
		together.Go(func() error {
			_, err := start(id, content)
			return err
		})
	}
	require.NoError(t, together.Wait())
	_, err := start("one", "password: hunter3")
	assert.ErrorIs(t, err, code(api.CodeConflict))
	for _, id := range []string{"one", "two"} {
		_, err = r.Cancel(t.Context(), id)
		require.NoError(t, err)
		r.verdict(id)
	}
	again, err := start("one", content)
	require.NoError(t, err)
	assert.True(t, again.Joined)

	digests := map[string]bool{}
	require.NoError(t, store.Read(t.Context(), r.JS, store.Query{Stream: api.StreamLog}, func(m store.Message) error {
		assert.NotContains(t, string(m.Data), strings.TrimPrefix(blob.Name([]byte(content)), "sha256-"), m.Subject)
		var rec struct{ Digest string }
		if require.NoError(t, json.Unmarshal(m.Data, &rec)); rec.Digest != "" {
			digests[rec.Digest] = true
		}
		return nil
	}))
	assert.Len(t, digests, 2, "a digest cannot be worked out from the plan and the file alone")
}
