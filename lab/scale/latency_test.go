package scale_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	events = 3000
	pace   = time.Second / 200
)

// BenchmarkEventToTask measures the time from publishing a target's result until the target's next task can be read
// from the log. It acts as the worker, and publishes on a fixed schedule without waiting for the coordinator. As a
// baseline, it publishes the same events with the coordinator stopped, and measures the time until NATS acknowledges
// each.
func BenchmarkEventToTask(b *testing.B) { forBothVersions(b, eventToTask) }

func eventToTask(b *testing.B, shell newShell) {
	for b.Loop() {
		server := musterlab.StartNATS(b, 1)
		coordinator := shell(b, "NATS_URL="+server.URL).Start("muster-coordinator")
		o, ctx := connect(b, server.URL), deadline(b)
		o.start(b, "run", plan(events, quick(b, 2)...))
		readTasks := func(stage string) (tasks []task.Message, at map[string]time.Time, err error) {
			at = map[string]time.Time{}
			query := store.Query{Stream: api.StreamLog, Subjects: task.Address{Run: "run"}.Filter()}
			err = store.Follow(ctx, o.js, query, func(m store.Message) error {
				err := store.EachTask(m, func(t store.Task) {
					if t.Stage == stage && !t.Closed {
						tasks, at[t.Target] = append(tasks, t.Message), time.Now()
					}
				})
				if len(tasks) == events {
					return store.ErrEnough
				}
				return err
			})
			return tasks, at, err
		}
		tasks, _, err := readTasks("s1")
		require.NoError(b, err)

		var next map[string]time.Time
		var reading errgroup.Group
		reading.Go(func() (err error) {
			_, next, err = readTasks("s2")
			return err
		})
		sent, _ := succeed(b, o.js, tasks)
		require.NoError(b, reading.Wait())
		require.Len(b, next, events)
		var delays []time.Duration
		for i, t := range tasks {
			delays = append(delays, next[t.Target].Sub(sent[i]))
		}
		coordinator.Kill()
		_, publishes := succeed(b, o.js, tasks[:events/3])

		b.ReportMetric(1000*percentile(delays, 50).Seconds(), "p50-ms")
		b.ReportMetric(1000*percentile(delays, 99).Seconds(), "p99-ms")
		b.ReportMetric(1000*percentile(publishes, 50).Seconds(), "publish-p50-ms")
		b.ReportMetric(1000*percentile(publishes, 99).Seconds(), "publish-p99-ms")
	}
	b.ReportMetric(0, "ns/op")
}

// succeed publishes a result for each task, and returns when each was sent and how long it took to be stored.
func succeed(b *testing.B, js jetstream.JetStream, tasks []task.Message) (sent []time.Time, took []time.Duration) {
	sent, took = make([]time.Time, len(tasks)), make([]time.Duration, len(tasks))
	var publishing errgroup.Group
	began := time.Now()
	for i, t := range tasks {
		outcome := api.Outcome{Run: t.Run, Stage: t.Stage, Try: t.Try, Task: t.ID, Result: api.Result{Status: api.Succeeded}}
		body, err := json.Marshal(api.NewEvent(t.ID, "port-prober", api.NounPort, api.WhatResult, t.Target, outcome))
		require.NoError(b, err)
		time.Sleep(time.Until(began.Add(time.Duration(i) * pace)))
		sent[i] = time.Now()
		publishing.Go(func() error {
			_, err := js.Publish(b.Context(), api.EventSubject(api.NounPort, api.WhatResult, t.Target), body)
			took[i] = time.Since(sent[i])
			return err
		})
	}
	require.NoError(b, publishing.Wait())
	return sent, took
}
