package scale_test

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// BenchmarkBesideReleased takes 10,000 targets through five stages, with this version and with the released commit.
func BenchmarkBesideReleased(b *testing.B) {
	for b.Loop() {
		ours, released := runBesideReleased(b, 3, 10_000, plan(10_000, quick(b, 5)...))

		b.Logf("this version: %v; the released commit: %v", ours, released)
		atMost(b, ours.cpu/released.cpu, 0.6, "of-the-cpu")
		atMost(b, ours.peak/released.peak, 0.7, "of-the-memory")
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkLargeFleet takes 100,000 targets through five stages. It compares that with the mean of two runs of 10,000
// targets, one before and one after.
func BenchmarkLargeFleet(b *testing.B) {
	for b.Loop() {
		before, _ := runEmbedded(b, 1, 10_000, plan(10_000, quick(b, 5)...))
		many, _ := runEmbedded(b, 1, 100_000, plan(100_000, quick(b, 5)...))
		after, _ := runEmbedded(b, 1, 10_000, plan(10_000, quick(b, 5)...))
		few := mean(before, after)

		b.Logf("100,000 targets: %v; 10,000 targets: %v", many, few)
		atMost(b, many.cpu/few.cpu, 11, "times-the-cpu")
		atMost(b, many.peak/1024, 1.2, "GiB")
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkFiveStages takes 10,000 targets through five stages. It compares that with 1,000 targets, and with a NATS
// server that only stores the same messages.
func BenchmarkFiveStages(b *testing.B) {
	for b.Loop() {
		few, _ := runEmbedded(b, 3, 1000, plan(1000, quick(b, 5)...))
		many, data := runEmbedded(b, 1, 10_000, plan(10_000, quick(b, 5)...))
		messages, bare := storeAgain(b, data)

		b.ReportMetric(few.cpu, "1k-cpu-s")
		b.ReportMetric(many.cpu, "10k-cpu-s")
		b.ReportMetric(many.cpu/few.cpu, "times-the-cpu")
		b.ReportMetric(many.wall, "10k-s")
		b.ReportMetric(many.peak, "10k-MiB")
		b.ReportMetric(float64(messages), "messages")
		b.ReportMetric(bare.Seconds(), "bus-s")
		b.ReportMetric(many.wall/bare.Seconds(), "times-the-bus")
	}
	b.ReportMetric(0, "ns/op")
}

// storeAgain measures how long a new embedded server takes to store a run's log and events, in full batches and with no
// consumer.
func storeAgain(b *testing.B, data string) (messages int, took time.Duration) {
	from, to := open(b, string(embedded.RunStore(data, "run"))), open(b, b.TempDir())
	for _, stream := range []string{api.StreamLog, api.StreamEvents} {
		var stored []*nats.Msg
		require.NoError(b, store.Read(b.Context(), from, store.Query{Stream: stream}, func(m store.Message) error {
			stored = append(stored, &nats.Msg{Subject: m.Subject, Data: m.Data})
			return nil
		}))
		began := time.Now()
		for batch := range slices.Chunk(stored, store.BatchMessages) {
			_, err := store.Append(b.Context(), to, batch)
			require.NoError(b, err)
		}
		messages, took = messages+len(stored), took+time.Since(began)
	}
	return messages, took
}

func open(b *testing.B, dir string) jetstream.JetStream {
	server, err := broker.Start(broker.Config{Dir: dir})
	require.NoError(b, err)
	b.Cleanup(server.Stop)
	conn, err := server.Connect(access.Admin)
	require.NoError(b, err)
	b.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(b, err)
	require.NoError(b, store.Ensure(b.Context(), js, store.Layout{}))
	return js
}

// BenchmarkOneStage compares a run of 100,000 targets with a run of 10,000. The small run is repeated five times before
// the large one and five times after, because a shared machine's speed varies within the half minute that the large run
// takes.
func BenchmarkOneStage(b *testing.B) {
	for b.Loop() {
		before, _ := runEmbedded(b, 5, 10_000, plan(10_000, quick(b, 1)...))
		many, _ := runEmbedded(b, 1, 100_000, plan(100_000, quick(b, 1)...))
		after, _ := runEmbedded(b, 5, 10_000, plan(10_000, quick(b, 1)...))
		few := mean(before, after)

		b.ReportMetric(few.wall, "10k-s")
		b.ReportMetric(many.wall, "100k-s")
		b.ReportMetric(many.wall/few.wall, "times-the-time")
		b.ReportMetric(many.cpu/few.cpu, "times-the-cpu")
		b.ReportMetric(few.peak, "10k-MiB")
		b.ReportMetric(many.peak, "100k-MiB")
		b.ReportMetric(many.peak/few.peak, "times-the-memory")
	}
	b.ReportMetric(0, "ns/op")
}
