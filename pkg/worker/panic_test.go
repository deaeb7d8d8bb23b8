package worker_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
)

type unwritable struct{}

func (unwritable) MarshalJSON() ([]byte, error) { panic("cannot be written") }

func TestAPanicFailsOnlyItsTry(t *testing.T) {
	b := bustest.Start(t)
	var log bytes.Buffer
	var writes atomic.Int32
	cfg := b.Worker()
	cfg.Log = zerolog.New(zerolog.SyncWriter(&log)).Level(zerolog.ErrorLevel)
	stop := serve(b, cfg, func(ctx context.Context, task *worker.Task, _ params) error {
		task.Conceal("hunter2")
		switch task.Target {
		case "looks":
			panic("cannot parse hunter2")
		case "writes":
			return task.Begin(func() error { writes.Add(1); panic("half done") })
		case "derives":
			_, err := worker.FromPlan(ctx, task, func(*plan.Plan) int { panic("bad plan") })
			return err
		case "records":
			task.Record("a", unwritable{})
		}
		return nil
	})
	const fault = "internal error in tester (its log has the stack trace): "
	assert.Equal(t, api.Succeeded, b.Do(bustest.Try{Action: change.Action(), Target: "first"}).Status)
	for target, message := range map[string]string{
		"looks": "panic: cannot parse ***", "writes": "panic: half done; a change may have been made",
		"derives": "panic: bad plan", "records": "panic: cannot be written",
	} {
		got := b.Do(bustest.Try{Action: change.Action(), Target: target})
		assert.Equal(t, []any{api.Failed, api.ReasonWorkerFault, fault + message}, []any{got.Status, got.Reason, got.Message})
	}
	assert.Equal(t, api.Failed, b.Do(bustest.Try{Action: wait.Action(), Target: "looks", Check: true}).Status)
	assert.Equal(t, api.Succeeded, b.Do(bustest.Try{Action: change.Action(), Target: "last"}).Status)
	stop()
	assert.EqualValues(t, 1, writes.Load())
	assert.Equal(t, 5, strings.Count(log.String(), `"stack":"goroutine`), "each is logged once")
	assert.Contains(t, log.String(), "panic_test.go")
	assert.NotContains(t, log.String(), "hunter2")
}

func TestAPanicOutsideATry(t *testing.T) {
	b, watches := bustest.Start(t), make(chan context.Context, 2)
	var tries atomic.Int32
	cfg := b.Worker()
	cfg.Log, cfg.OnTry = zerolog.Nop(), func(*worker.Task) error {
		tries.Add(1)
		return nil
	}
	w, source := worker.New(cfg, service), action.SourceSpec[params]{Name: "test", Service: service}
	w.Conceal("hunter2")
	worker.Handle(w, wait, time.Hour, never)
	worker.Supply(w, source, func(context.Context, params) ([]api.Found, error) { panic("source hunter2") })
	w.Doctor(func(context.Context) (string, error) { panic("doctor hunter2") })
	w.Answer("muster.api.long", func(context.Context, []byte) (any, error) {
		return nil, api.Errorf(api.CodeBadRequest, "%s", strings.Repeat("x", 2<<20))
	})
	trying := make(chan struct{})
	var started atomic.Int32
	w.Watch(func(ctx context.Context) error {
		watches <- ctx
		if started.Add(1) == 1 {
			<-trying
			panic("watcher")
		}
		<-ctx.Done()
		return nil
	})
	b.Go(w.Run)
	b.Open(bustest.Try{Action: wait.Action(), Target: "a", Timeout: 1000 * time.Hour}).Progress("off")
	close(trying)
	first, second := <-watches, <-watches
	assert.Error(t, first.Err())
	assert.NoError(t, second.Err())

	const fault = "internal error in tester (its log has the stack trace): panic: "
	_, err := b.Find(source.Source(), params{})
	assert.Equal(t, api.Errorf(api.CodeBackend, "%s", fault+"source ***"), err)
	assert.Equal(t, &api.Finding{Service: "tester", Message: fault + "doctor ***"}, doctor(t, b))
	_, err = bus.Request[struct{}](t.Context(), b.Conn, "muster.api.long", struct{}{})
	refusal, ok := errors.AsType[*api.Error](err)
	require.True(t, ok, err)
	assert.Equal(t, api.CodeBadRequest, refusal.Code)
	assert.Less(t, len(refusal.Message), 17<<10)
	assert.EqualValues(t, 1, tries.Load(), "the try went on undisturbed")
}

func TestAnEventThatCannotBeStoredHoldsUpNoOther(t *testing.T) {
	b := bustest.Start(t)
	events, err := b.JS.Stream(t.Context(), api.StreamEvents)
	require.NoError(t, err)
	limit := func(edit func(*jetstream.StreamConfig)) {
		settings := events.CachedInfo().Config
		edit(&settings)
		_, err = b.JS.UpdateStream(t.Context(), settings)
		require.NoError(t, err)
	}
	cfg, huge := b.Worker(), strings.Repeat("x", 2<<20)
	cfg.Log = zerolog.Nop()
	w := worker.New(cfg, service)
	worker.Handle(w, change, time.Hour, func(_ context.Context, task *worker.Task, _ params) error {
		w.Announce("seen", "a", huge)
		w.Announce(huge, "a", api.Fact{})
		w.Announce("seen it", "a", api.Fact{})
		w.Announce("seen", "a", func() {})
		w.Publish("seen", "a", api.Fact{State: huge, Address: huge, Message: huge})
		w.Publish("seen", task.Target, api.Fact{State: "small"})
		task.Learn(huge)
		task.Record("a", strings.Repeat("x", 4000))
		task.Say("%s", huge)
		return nil
	})
	b.Go(w.Run)
	got := b.Do(bustest.Try{Action: change.Action(), Target: "usual"})
	assert.Equal(t, []any{api.Succeeded, "", 1}, []any{got.Status, got.Address, len(got.Changes)})
	assert.Less(t, len(b.Fact(service.Noun, "seen", "a").State), 3<<10)

	limit(func(settings *jetstream.StreamConfig) { settings.MaxMsgSize = 1500 })
	got = b.Do(bustest.Try{Action: change.Action(), Target: "tight"})
	assert.Equal(t, []any{api.Succeeded, true, 0}, []any{got.Status, got.Changed, len(got.Changes)})
	assert.Equal(t, "small", b.Fact(service.Noun, "seen", "tight").State)
}
