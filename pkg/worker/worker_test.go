package worker_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

type params struct {
	A any `json:"a"`
	B any `json:"b"`
}

var (
	service = action.Service{Name: "tester", Noun: "test"}
	change  = action.Spec[params]{Name: "test.change", Service: service, Effect: action.Changes}
	wait    = action.Spec[params]{Name: "test.wait", Service: service, Effect: action.Waits}

	errDown = errors.New("connection refused")
)

// serve starts a worker that handles both test actions, change and wait, with fn.
func serve(b *bustest.Bus, cfg worker.Config, fn worker.Func[params]) (stop func()) {
	w := worker.New(cfg, service)
	worker.Handle(w, change, 10*time.Second, fn)
	worker.Handle(w, wait, 10*time.Second, fn)
	return b.Go(w.Run)
}

func result(status api.Status, reason, message string) api.Result {
	return api.Result{Status: status, Reason: reason, Message: message}
}

func changed(r api.Result) api.Result {
	r.Changed, r.Changes = true, map[string]any{"power": "on"}
	return r
}

func TestOutcomes(t *testing.T) {
	b := bustest.Start(t)
	var writes atomic.Int32
	serve(b, b.Worker(), func(ctx context.Context, t *worker.Task, _ params) error {
		looks := worker.Memory[int](t)
		*looks++
		switch name := t.Target; {
		case name == "off":
			return t.Change("power", "on", func() error { writes.Add(1); return nil })
		case name == "broken":
			return worker.Fail("bad_disk", "sda is gone")
		case name == "deployed":
			return worker.Ignore(api.ReasonAlreadyDeployed, "Deployed")
		case name == "down", name == "flaky" && *looks < 3:
			return errDown
		case name == "hung" && !t.Last():
			<-ctx.Done()
			return ctx.Err()
		case name == "never", name == "late" && !t.Last():
			return worker.Waiting("still Commissioning")
		case name == "busy" && *looks < 3:
			return worker.Working("applying")
		}
		t.Say("there")
		return nil
	})
	there, expired := result(api.Succeeded, "", "there"), -time.Minute
	for _, c := range []struct {
		try  bustest.Try
		want api.Result
	}{
		{bustest.Try{Target: "up"}, there},
		{bustest.Try{Target: "off"}, changed(result(api.Succeeded, "", ""))},
		{bustest.Try{Target: "broken"}, result(api.Failed, "bad_disk", "sda is gone")},
		{bustest.Try{Target: "deployed"}, result(api.Ignored, api.ReasonAlreadyDeployed, "Deployed")},
		{bustest.Try{Target: "flaky"}, there},
		{bustest.Try{Target: "up", Action: action.Action{Name: "test.new", Traits: action.Traits{Service: service}}},
			result(api.Failed, api.ReasonInvalid, "this version of tester has no action test.new; upgrade the worker")},

		{bustest.Try{Target: "never", Timeout: time.Minute},
			result(api.Failed, api.ReasonTimeout, "still Commissioning after 1m")},
		{bustest.Try{Target: "late", Timeout: time.Minute}, there},
		{bustest.Try{Target: "hung", Timeout: time.Minute}, there},
		{bustest.Try{Target: "down", Timeout: time.Minute},
			result(api.Failed, api.ReasonUnreachable, "no answer after 1m: connection refused")},

		{bustest.Try{Target: "up", Timeout: expired}, there},
		{bustest.Try{Target: "never", Timeout: expired}, result(api.Failed, api.ReasonTimeout, "still Commissioning after 1m")},
		{bustest.Try{Target: "off", Timeout: expired},
			result(api.Failed, api.ReasonInterrupted, "timed out because no tester was running to take the next step")},

		{bustest.Try{Target: "off", Check: true}, changed(result(api.Succeeded, "", "would change"))},
		{bustest.Try{Target: "never", Check: true},
			result(api.Succeeded, api.ReasonUnchecked, "would wait: still Commissioning")},
		{bustest.Try{Target: "busy", Check: true}, there},
		{bustest.Try{Target: "down", Check: true}, result(api.Failed, api.ReasonUnreachable, "connection refused")},
		{bustest.Try{Target: "down", Check: true, Action: wait.Action()},
			result(api.Succeeded, api.ReasonUnchecked, "a wait looks only once; today: would fail: connection refused")},
		{bustest.Try{Target: "broken", Check: true, Action: wait.Action()},
			result(api.Succeeded, api.ReasonUnchecked, "a wait looks only once; today: would fail: sda is gone")},
	} {
		if c.try.Action.Name == "" {
			c.try.Action = change.Action()
		}
		assert.Equal(t, c.want, b.Do(c.try), "%+v", c.try)
	}
	assert.EqualValues(t, 1, writes.Load(), "neither a check nor an expired try writes")
}

func TestStop(t *testing.T) {
	b := bustest.Start(t)
	var done atomic.Bool
	serve(b, b.Worker(), func(_ context.Context, t *worker.Task, _ params) error {
		switch {
		case t.Target == "waits":
			return worker.Waiting("still off")
		case t.Target == "steps":
			if err := t.Begin(func() error { return nil }); err != nil {
				return err
			}
		case done.Load():
			return nil
		case t.Begin(func() error { return nil }) != nil:
			return worker.Working("deploying, and told to stop")
		}
		return worker.Working("deploying")
	})
	open := func(target string) *bustest.Opened {
		try := b.Open(bustest.Try{Action: change.Action(), Target: target})
		try.Progress("")
		try.Stop()
		return try
	}
	assert.Equal(t, result(api.Skipped, api.ReasonRunStopped, "still off"), open("waits").Result())
	assert.Equal(t, result(api.Skipped, api.ReasonRunStopped, "not begun"), open("steps").Result())
	underWay := open("works")
	underWay.Progress("told to stop")
	done.Store(true)
	assert.Equal(t, api.Succeeded, underWay.Result().Status, "a change under way is seen through")
}

func TestAStopWaitsForATryThatCannotAsk(t *testing.T) {
	b := bustest.Start(t)
	var up atomic.Bool
	open := func(target string, timeout time.Duration) *bustest.Opened {
		return b.Open(bustest.Try{Action: change.Action(), Target: target, Timeout: timeout})
	}
	inherited, hopeless := open("inherited", 1000*time.Hour), open("hopeless", 5*time.Minute)
	inherited.Stop()
	hopeless.Stop()
	serve(b, b.Worker(), func(_ context.Context, task *worker.Task, _ params) error {
		sent := worker.Memory[time.Time](task)
		switch {
		case task.Target == "lands-late" && !sent.IsZero() && b.Clock.Since(*sent) > time.Minute:
			return nil
		case task.Target == "lands-late", task.Target == "never-lands", task.Target == "answer-lost" && sent.IsZero():
			return task.Begin(func() error {
				*sent = b.Clock.Now()
				return errDown
			})
		case !up.Load():
			return errDown
		}
		return nil
	})
	inherited.Progress("refused")
	tries := map[string]*bustest.Opened{}
	for _, target := range []string{"untouched", "answer-lost", "lands-late", "never-lands"} {
		tries[target] = open(target, 1000*time.Hour)
		tries[target].Progress("refused")
		tries[target].Stop()
	}
	assert.Equal(t, api.Skipped, tries["untouched"].Result().Status, "nothing was sent, so nothing is under way")
	assert.Equal(t, api.Succeeded, tries["lands-late"].Result().Status)
	assert.Equal(t, result(api.Skipped, api.ReasonRunStopped, "not begun"), tries["never-lands"].Result())
	assert.Equal(t, result(api.Failed, api.ReasonUnreachable, "no answer after 5m: connection refused"), hopeless.Result())
	up.Store(true)
	assert.Equal(t, api.Succeeded, inherited.Result().Status)
	assert.Equal(t, api.Succeeded, tries["answer-lost"].Result().Status)
}

func TestWakeAndClose(t *testing.T) {
	b, looks := bustest.Start(t), make(chan context.Context, 10)
	w := worker.New(b.Worker(), service)
	worker.Handle(w, wait, 1000*time.Hour, func(ctx context.Context, _ *worker.Task, _ params) error {
		looks <- ctx
		return worker.Waiting("off")
	})
	b.Go(w.Run)
	try := b.Open(bustest.Try{Action: wait.Action(), Target: "a.dc1", Timeout: 1000 * time.Hour})
	<-looks
	assert.Equal(t, []string{"a.dc1"}, w.Targets())
	w.Wake("a.dc1")
	ctx := <-looks
	try.Close()
	<-ctx.Done()
	assert.Eventually(t, func() bool { return len(w.Targets()) == 0 }, time.Minute, time.Millisecond)
	assert.Empty(t, looks)
}

func TestFactsAreStoredInOrder(t *testing.T) {
	const facts = 2*store.BatchMessages + 1
	b := bustest.Start(t)
	w := worker.New(b.Worker(), service)
	w.Publish("seen", "no subject.>", api.Fact{})
	for i := range facts {
		w.Publish("seen", "a.dc1", api.Fact{State: strings.Repeat("x", i), Message: strings.Repeat("é", i*2)})
	}
	b.Go(w.Run)
	next := 0
	last, _ := bustest.Await(b, "muster.event.>", 0, func(fact api.Fact) bool {
		require.Len(t, fact.State, next)
		next++
		return next == facts
	})
	assert.Regexp(t, `^é{512} … é{512}$`, last.Message)
}

func TestAStandbyContinuesTheSameTry(t *testing.T) {
	b, tries := bustest.Start(t), make(chan *worker.Task, 10)
	cfg := b.Worker()
	cfg.OnTry = func(t *worker.Task) error {
		tries <- t
		return nil
	}
	b.Open(bustest.Try{Action: change.Action(), Target: "closed"}).Close()
	try := b.Open(bustest.Try{Action: change.Action(), Target: "a", Parent: "p", Retry: true, Timeout: 1000 * time.Hour})
	stop := serve(b, cfg, func(context.Context, *worker.Task, params) error { return worker.Working("deploying") })
	first := <-tries
	serve(b, cfg, func(_ context.Context, t *worker.Task, _ params) error { t.Learn("192.0.2.1"); return nil })
	try.Progress("deploying")
	require.Empty(t, tries, "neither a closed try nor the standby has begun")

	stop()
	want := api.Result{Status: api.Succeeded, Address: "192.0.2.1", Outputs: map[string]any{"address": "192.0.2.1"}}
	assert.Equal(t, want, try.Result())
	second := <-tries
	assert.Equal(t, []any{first.ID, 1, first.Opened, "p", true},
		[]any{second.ID, second.Try, second.Opened, second.Parent, second.Retry})
}

func TestAHolderThatLostItsLeaseBeginsNothing(t *testing.T) {
	b := bustest.Start(t)
	require.NoError(t, store.Ensure(t.Context(), b.JS, store.Layout{Memory: true, Lease: 2 * time.Second}))
	kv, err := b.JS.KeyValue(t.Context(), lease.Bucket)
	require.NoError(t, err)
	var looks, writes atomic.Int32
	serve(b, b.Worker(), func(ctx context.Context, task *worker.Task, _ params) error {
		if looks.Add(1) == 1 {
			_, err := kv.PutString(ctx, service.Name, "another")
			assert.NoError(t, err)
			<-ctx.Done()
			assert.Error(t, task.Begin(func() error { writes.Add(1); return nil }))
			return worker.Fail("stale", "this must not be heard")
		}
		return nil
	})
	got := b.Do(bustest.Try{Action: change.Action(), Target: "a", Timeout: 1000 * time.Hour})
	assert.Equal(t, api.Succeeded, got.Status, "once the other's lease has expired")
	assert.Zero(t, writes.Load())
}

func TestNotesAreBounded(t *testing.T) {
	b := bustest.Start(t)
	serve(b, b.Worker(), func(ctx context.Context, t *worker.Task, _ params) error {
		return t.Remember(ctx, "new", t.Remembered("old")+"!")
	})
	short := b.Open(bustest.Try{Action: change.Action(), Target: "n1", Notes: map[string]string{"old": "x"}})
	assert.Equal(t, api.Succeeded, short.Result().Status)
	assert.Equal(t, map[string]string{"old": "x", "new": "x!"}, short.Notes())

	long := b.Do(bustest.Try{Action: change.Action(), Target: "n2", Notes: map[string]string{"old": strings.Repeat("x", 600)}})
	assert.Equal(t, api.ReasonInvalid, long.Reason)
	assert.Equal(t, "the notes for this stage and target would take 1207 bytes, and the limit is 1024", long.Message)
}
