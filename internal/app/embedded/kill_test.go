package embedded

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator"
)

func openAt(t *testing.T, dir string) (*Host, error) {
	lock, _, err := Store(dir).LockOrConnect(t.Context())
	require.NoError(t, err)
	t.Cleanup(lock.Release)
	require.NoError(t, lock.Create(""))
	h, err := lock.Open(HostConfig{Log: zerolog.Nop()})
	require.NoError(t, err)
	t.Cleanup(h.Close)
	return h, h.Prepare(t.Context(), store.Layout{})
}

// reopenCopy simulates a kill: it copies the store's files while the server runs, and opens the copy. If the server
// writes during the copying, reopenCopy makes a new copy.
func reopenCopy(t *testing.T, h *Host) error {
	state := func() (numbers []uint64) {
		for _, name := range []string{api.StreamLog, api.StreamMarks} {
			info, err := store.Info(t.Context(), h.coordinatorJS, name, "")
			require.NoError(t, err)
			numbers = append(numbers, info.State.LastSeq, info.State.Msgs)
		}
		return numbers
	}
	var dir string
	require.Eventually(t, func() bool {
		before := state()
		dir = filepath.Join(t.TempDir(), "server")
		return os.CopyFS(dir, os.DirFS(string(h.store))) == nil && slices.Equal(before, state())
	}, time.Minute, time.Millisecond)
	restarted, err := openAt(t, dir)
	if err != nil {
		return err
	}
	return restarted.Serve(t.Context(), restarted.Coordinator(coordinator.Config{ReadOnly: true}))
}

func TestAKillJustAfterASweepOfObjectsIsNoDamage(t *testing.T) {
	t.Parallel()
	h, err := openAt(t, filepath.Join(t.TempDir(), "server"))
	require.NoError(t, err)
	for range 3 {
		data := make([]byte, 4<<20)
		_, _ = rand.Read(data)
		_, err := blob.Put(t.Context(), h.coordinatorJS, data)
		require.NoError(t, err)
	}
	require.NoError(t, h.updateCheckpoint(t.Context(), func(c *checkpoint) { require.NotEmpty(t, c.Blocks) }))
	require.NoError(t, h.aroundSweep(func() error {
		all := func(string, time.Time) bool { return true }
		return errors.Join(blob.Large.Sweep(t.Context(), h.coordinatorJS, all), reopenCopy(t, h))
	}))
}

// After a kill, NATS can bring purged messages back. That happens if the purge emptied a block file that also records
// deletions from an earlier block file.
func TestAKillJustAfterAPurgeOfARunIsNoDamage(t *testing.T) {
	t.Parallel()
	h, err := openAt(t, filepath.Join(t.TempDir(), "server"))
	require.NoError(t, err)
	ctx, c := t.Context(), client.New(h.Conn)
	require.NoError(t, h.Serve(ctx, h.Coordinator(coordinator.Config{Catalog: services.Catalog(), Retain: 2 * time.Second})))
	marks, err := h.coordinatorJS.Stream(ctx, api.StreamMarks)
	require.NoError(t, err)
	// Put each run's messages in MUSTER_MARKS into a separate block file, as happens after many commits.
	for _, id := range []string{"kept", "old"} {
		const plan = "targets: {all: [a]}\nstages: [{name: w, action: event.wait, targets: all, with: {event: done}}]"
		_, err := c.Start(ctx, api.StartRequest{ID: id, Plan: client.Plan([]byte(plan))})
		if err == nil && id == "old" {
			_, err = c.Cancel(ctx, id)
		}
		for i := 0; i < 10 && err == nil; i++ {
			_, err = h.coordinatorJS.Publish(ctx, "muster.mark.filler", bytes.Repeat([]byte(" "), 900<<10))
		}
		require.NoError(t, err)
		_, err = h.coordinatorJS.Publish(ctx, "muster.mark.filler", nil)
		require.NoError(t, err)
		_, err = h.JetStream().Publish(ctx, api.CommandCancel, nil) // this invalid command causes one more commit
		require.NoError(t, err)
		require.Eventually(t, func() bool {
			info, err := marks.Info(ctx)
			return err == nil && info.State.Bytes < 100<<10
		}, time.Minute, 10*time.Millisecond, "a sweep purges the replaced marks")
	}
	require.Eventually(t, func() bool {
		_, err := c.Get(ctx, "old")
		return errors.Is(err, &api.Error{Code: api.CodeNotFound})
	}, time.Minute, 10*time.Millisecond)
	require.NoError(t, reopenCopy(t, h))
}
