package task_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/task"
)

var (
	to    = task.Address{Service: "port-prober", Backend: task.DefaultBackend, Run: "job"}
	epoch = time.Date(2026, 3, 14, 9, 0, 0, 0, time.UTC)
)

func opening(n int) task.Message {
	return task.Message{
		ID: task.ID("uid", n), Run: "job", Stage: "up", Action: "port.wait", Try: 1, Target: fmt.Sprint("web", n),
		With: []json.RawMessage{[]byte(`{"port":22}`)}, Sent: epoch, Opened: epoch, Deadline: epoch.Add(time.Minute),
	}
}

func decode(t *testing.T, b *task.Bundle) []task.Message {
	messages, err := task.Decode(to.Subject(), b.Encode())
	require.NoError(t, err)
	return slices.Collect(messages)
}

func TestBundlesGiveBackTheirMessagesInOrderAndKeepToTheLimit(t *testing.T) {
	changes := []func(*task.Message){
		func(m *task.Message) { *m = m.Key().Closing() },
		func(m *task.Message) { m.Stop = true },
		func(m *task.Message) { m.Stage = "down" },
		func(m *task.Message) { m.Address = "127.0.0.1" },
		func(m *task.Message) { m.Follows = epoch },
		func(m *task.Message) { m.Deadline = epoch },
		func(m *task.Message) { m.Login.User = `"]},{` },
		func(m *task.Message) { m.With = []json.RawMessage{[]byte(`{"port":23}`)} },
		func(m *task.Message) { m.Values = map[string]any{"a": []any{1.5, "b"}} },
		func(m *task.Message) { m.Notes = task.Notes{"sent": "yes"} },
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit, bundles := 600+random.IntN(4000), []*task.Bundle{{}}
		var sent, got []task.Message
		for n := range 1 + random.IntN(60) {
			m := opening(n)
			for random.IntN(3) == 0 {
				changes[random.IntN(len(changes))](&m)
			}
			sent = append(sent, m)
			if !bundles[len(bundles)-1].Add(m, limit) {
				bundles = append(bundles, &task.Bundle{})
				require.True(t, bundles[len(bundles)-1].Add(m, limit))
			}
		}
		for _, b := range bundles {
			got = append(got, decode(t, b)...)
			require.LessOrEqual(t, b.Size(), limit, "seed %d", seed)
			require.LessOrEqual(t, len(b.Encode()), b.Size()+len(`{"v":2,"groups":[]}`), "seed %d", seed)
		}
		require.Equal(t, sent, got, "seed %d", seed)
	}
}

func TestTriesThatOpenTogetherTakeFewBytes(t *testing.T) {
	var b task.Bundle
	for n := range 500 {
		require.True(t, b.Add(opening(n), 1<<20))
	}
	assert.Less(t, b.Size(), 500*40)
}

func TestNoTwoTriesShareAMap(t *testing.T) {
	var b task.Bundle
	for n := range 2 {
		m := opening(n)
		m.Inputs = map[string]any{"address": "a"}
		b.Add(m, 1<<20)
	}
	got := decode(t, &b)
	clear(got[0].Inputs)
	assert.Equal(t, map[string]any{"address": "a"}, got[1].Inputs)
}

func TestAClosingOfFormat1GetsItsWorkFromTheSubject(t *testing.T) {
	messages, err := task.Decode("muster.task.salt-bridge.default.job.apply.web1.example", []byte(`{"v":1,"closed":true}`))
	require.NoError(t, err)
	want := task.Message{Closed: true, Format1: true, Run: "job", Stage: "apply", Target: "web1.example"}
	assert.Equal(t, []task.Message{want}, slices.Collect(messages))
}

func TestANewerFormatIsRefused(t *testing.T) {
	_, err := task.Decode(to.Subject(), []byte(`{"v":3,"groups":"of another shape"}`))
	assert.EqualError(t, err, "the task has format 3, but this worker reads only formats up to 2")
}

// FuzzBundle checks that whatever can be decoded survives being bundled again.
func FuzzBundle(f *testing.F) {
	var seed task.Bundle
	for _, m := range []task.Message{opening(1), opening(2), opening(1).Key().Closing()} {
		seed.Add(m, 1<<20)
	}
	f.Add(seed.Encode())
	f.Add([]byte(`{"v":1,"id":"a-1","fingerprint":"00","with":[{"a":1}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		messages, err := task.Decode(to.Subject(), data)
		if err != nil {
			return
		}
		var b task.Bundle
		var want, got []task.Key
		for m := range messages {
			if _, err := json.Marshal(m); err != nil { // as for a time whose zone is out of range
				return
			}
			require.True(t, b.Add(m, 1<<30))
			want = append(want, m.Key())
		}
		for _, m := range decode(t, &b) {
			got = append(got, m.Key())
		}
		assert.Equal(t, want, got)
	})
}
