package store_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// batch returns one message for each word. The subject is muster.run.X, where X is the word's first letter.
func batch(words string) (messages []*nats.Msg) {
	for word := range strings.FieldsSeq(words) {
		messages = append(messages, &nats.Msg{Subject: "muster.run." + word[:1], Data: []byte(word), Header: nats.Header{}})
	}
	return messages
}

func write(t *testing.T, js jetstream.JetStream, words string) uint64 {
	t.Helper()
	last, err := store.Append(t.Context(), js, batch(words))
	require.NoError(t, err)
	return last
}

func read(t *testing.T, js jetstream.JetStream, q store.Query) string {
	t.Helper()
	var words []string
	q.Stream = api.StreamLog
	require.NoError(t, store.Read(t.Context(), js, q, func(m store.Message) error {
		words = append(words, string(m.Data))
		return nil
	}))
	return strings.Join(words, " ")
}

func TestRead(t *testing.T) {
	js := bustest.Start(t).JS
	assert.Empty(t, read(t, js, store.Query{}))
	assert.EqualValues(t, 3, write(t, js, "a1 b1 a2"))
	between := time.Now()
	assert.EqualValues(t, 4, write(t, js, "c1"))
	for _, c := range []struct {
		query store.Query
		want  string
	}{
		{store.Query{}, "a1 b1 a2 c1"},
		{store.Query{Subjects: "muster.run.a"}, "a1 a2"},
		{store.Query{Subjects: "muster.run.z"}, ""},
		{store.Query{After: 2}, "a2 c1"},
		{store.Query{After: 4}, ""},
		{store.Query{From: between}, "c1"},
		{store.Query{From: time.Now()}, ""},
		{store.Query{Subjects: "muster.run.*", Latest: true}, "b1 a2 c1"},
	} {
		assert.Equal(t, c.want, read(t, js, c.query))
	}
}

func TestAMessageSaysWhetherMoreFollow(t *testing.T) {
	js := bustest.Start(t).JS
	write(t, js, "a1 b1 a2 a3 b2")
	var more []bool
	query := store.Query{Stream: api.StreamLog, Subjects: "muster.run.a"}
	require.NoError(t, store.Read(t.Context(), js, query, func(m store.Message) error {
		more = append(more, m.More)
		return nil
	}))
	assert.Equal(t, []bool{true, true, false}, more)
}

func TestReadEndsWhenTheRestIsPurged(t *testing.T) {
	js := bustest.Start(t).JS
	for range 4 {
		write(t, js, strings.Repeat("a ", store.BatchMessages))
	}
	stream, err := js.Stream(t.Context(), api.StreamLog)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	assert.NoError(t, store.Read(ctx, js, store.Query{Stream: api.StreamLog}, func(m store.Message) error {
		if m.Sequence == 1 {
			return stream.Purge(ctx)
		}
		return nil
	}))
}

func TestFollowCatchesUpAndEndsWithTheConnection(t *testing.T) {
	b := bustest.Start(t)
	write(t, b.JS, "a1 a2")
	var seen []string
	query := store.Query{Stream: api.StreamLog, CaughtUp: func() error {
		seen = append(seen, "caught up")
		write(t, b.JS, "a3")
		return nil
	}}
	err := store.Follow(t.Context(), b.JS, query, func(m store.Message) error {
		if seen = append(seen, string(m.Data)); m.Sequence == 3 {
			b.Conn.Close()
		}
		return nil
	})
	require.Error(t, err)
	assert.Equal(t, []string{"a1", "a2", "caught up", "a3"}, seen)
}

func TestAppendStoresAllOrNothing(t *testing.T) {
	js := bustest.Start(t).JS
	write(t, js, "a1 a2")
	for _, words := range []string{"b1", "b1 b2"} {
		stale := batch(words)
		stale[0].Header.Set(jetstream.ExpectedLastSeqHeader, "1")
		_, err := store.Append(t.Context(), js, stale)
		require.Error(t, err)
	}
	assert.Equal(t, "a1 a2", read(t, js, store.Query{}))
}

func TestAFullLogRefusesWritesAndKeepsItsStart(t *testing.T) {
	js := bustest.Start(t).JS
	write(t, js, "a1")
	require.NoError(t, store.Ensure(t.Context(), js, store.Layout{Memory: true, LogSize: 4 << 20}))
	large := strings.Repeat("b", 900<<10)
	for range 4 {
		write(t, js, large)
	}
	_, err := store.Append(t.Context(), js, batch("a2 "+large))
	require.Error(t, err)
	assert.Equal(t, "a1", read(t, js, store.Query{Subjects: "muster.run.a"}))
}

func TestPersist(t *testing.T) {
	answers, told := []error{errors.New("not yet"), nil}, 0
	require.NoError(t, store.Persist(t.Context(), func() error { return answers[told] }, func(error) { told++ }))
	assert.Equal(t, 1, told)

	ctx, cancel := context.WithCancel(t.Context())
	assert.ErrorIs(t, store.Persist(ctx, func() error { return answers[0] }, func(error) { cancel() }), context.Canceled)
}

func TestEnsureBringsAStoreInLineWithAnotherLayout(t *testing.T) {
	js := bustest.Start(t).JS
	for range 2 {
		require.NoError(t, store.Ensure(t.Context(), js, store.Layout{Memory: true, LogSize: 64 << 20, Lease: time.Hour}))
	}
	config := func(name string) jetstream.StreamConfig {
		stream, err := js.Stream(t.Context(), name)
		require.NoError(t, err)
		return stream.CachedInfo().Config
	}
	assert.EqualValues(t, 64<<20, config(api.StreamLog).MaxBytes)
	assert.EqualValues(t, 8<<20, config("OBJ_"+api.BucketBlobs).MaxBytes)
	assert.Equal(t, time.Hour, config("KV_"+lease.Bucket).MaxAge)
}
