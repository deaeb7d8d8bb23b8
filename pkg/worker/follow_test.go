package worker_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// interrupt forces a reconnect, which breaks off the worker's task subscription as a restart of NATS would.
func interrupt(t *testing.T, b *bustest.Bus) {
	t.Helper()
	require.NoError(t, b.Conn.ForceReconnect())
	require.Eventually(t, b.Conn.IsConnected, time.Minute, time.Millisecond)
}

func purge(t *testing.T, b *bustest.Bus, name string) {
	t.Helper()
	stream, err := b.JS.Stream(t.Context(), name)
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context()))
}

func TestAWorkerStandsByWhileTheStoreIsDamaged(t *testing.T) {
	b, looks := bustest.Start(t), make(chan context.Context, 10)
	_, err := b.JS.Publish(t.Context(), store.LogMark, []byte(`{"sequence": 1000}`))
	require.NoError(t, err)
	cfg := b.Worker()
	cfg.Log = zerolog.Nop()
	b.Open(bustest.Try{Action: change.Action(), Target: "a", Timeout: 1000 * time.Hour})
	serve(b, cfg, func(ctx context.Context, _ *worker.Task, _ params) error {
		looks <- ctx
		<-ctx.Done()
		return ctx.Err()
	})
	standsBy := func(cause string) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			finding := doctor(t, b)
			assert.False(c, finding.OK)
			assert.Contains(c, finding.Message, "standing by: the store is damaged, so nothing runs: "+cause)
		}, 20*time.Second, 10*time.Millisecond)
	}
	standsBy("MUSTER_LOG ends at message 0, but 1000 were committed")
	assert.Empty(t, looks)

	purge(t, b, api.StreamMarks)
	working := <-looks
	assert.True(t, doctor(t, b).OK)

	require.NoError(t, store.ReportDamage(t.Context(), b.JS, store.Damage{Stream: api.StreamLog, Cause: "a hole"}))
	standsBy("a hole")
	<-working.Done()
	assert.Empty(t, looks)
}

func TestAnOutcomeThatTheBusHasLostIsReportedAgain(t *testing.T) {
	b := bustest.Start(t)
	var looks atomic.Int32
	cfg := b.Worker()
	cfg.Log = zerolog.Nop()
	serve(b, cfg, func(_ context.Context, task *worker.Task, _ params) error {
		looks.Add(1)
		return task.Change("power", "on", func() error { return nil })
	})
	try := b.Open(bustest.Try{Action: change.Action(), Target: "a", Timeout: 1000 * time.Hour})
	bustest.Await(b, api.EventSubject(service.Noun, api.WhatResult, "a"), 0, func(api.Outcome) bool { return true })
	purge(t, b, api.StreamEvents)
	interrupt(t, b)
	assert.Equal(t, changed(result(api.Succeeded, "", "")), try.Result())
	assert.EqualValues(t, 1, looks.Load())
}

func TestAWorkerThatStartsRepeatsNoTryThatMayHaveBeenClosed(t *testing.T) {
	to := task.Address{Service: service.Name, Backend: task.DefaultBackend, Run: "job"}
	for name, last := range map[string]string{
		"closed":       `{"v":2,"groups":[{"first":{"closed":true,"run":"job","stage":"stage","target":"a"},"others":[]}]}`,
		"newer format": `{"v":3}`,
		"cut short":    `{"v":2,"groups":[{"first":{"closed":true,`,
		"no tasks":     `{"v":2,"closed":true}`,
	} {
		t.Run(name, func(t *testing.T) {
			b := bustest.Start(t)
			other := b.Open(bustest.Try{Action: change.Action(), Target: "b", Timeout: 1000 * time.Hour})
			b.Open(bustest.Try{Action: change.Action(), Target: "a", Run: to.Run, Timeout: 1000 * time.Hour})
			_, err := b.JS.Publish(t.Context(), to.Subject(), []byte(last))
			require.NoError(t, err)

			var repeated atomic.Bool
			cfg := b.Worker()
			cfg.Log = zerolog.Nop()
			cfg.OnTry = func(try *worker.Task) error {
				repeated.CompareAndSwap(false, try.Run == to.Run)
				return nil
			}
			stop := serve(b, cfg, func(context.Context, *worker.Task, params) error { return nil })
			assert.Equal(t, api.Succeeded, other.Result().Status, "another run goes on")
			stop() // this waits for every try that the worker has started
			assert.False(t, repeated.Load())
		})
	}
}
