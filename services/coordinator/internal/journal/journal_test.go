package journal_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

func addRecords(t *testing.T, b *bustest.Bus, j *journal.Journal, records int) {
	t.Helper()
	for range records {
		entry, err := journal.Encode(t.Context(), b.JS, new(core.Started("r", b.Clock.Now(), &core.Start{Plan: &plan.Plan{}})))
		require.NoError(t, err)
		j.Add(entry, nil)
	}
}

func TestALeaderThatWasOvertakenWritesNothing(t *testing.T) {
	for _, records := range []int{0, 1, 40} {
		b := bustest.Start(t)
		old, err := journal.Open(t.Context(), b.JS, "old")
		require.NoError(t, err)
		_, err = old.Survey(t.Context(), &core.Locks{})
		require.NoError(t, err)
		if records != 1 { // in one case, the new leader takes over while the log is still empty
			require.NoError(t, old.Commit(t.Context()))
		}
		next, err := journal.Open(t.Context(), b.JS, "next")
		require.NoError(t, err)
		require.NoError(t, next.Commit(t.Context()))

		addRecords(t, b, old, records)
		require.ErrorContains(t, old.Commit(t.Context()), "wrong last sequence")
		log, err := b.JS.Stream(t.Context(), api.StreamLog)
		require.NoError(t, err)
		require.Equal(t, next.Last(), log.CachedInfo().State.LastSeq)
	}
}

func TestALogFromALaterVersionIsRefused(t *testing.T) {
	b := bustest.Start(t)
	j, err := journal.Open(t.Context(), b.JS, "")
	require.NoError(t, err)
	j.Cursor.V++
	require.NoError(t, j.Commit(t.Context()))
	_, err = journal.Open(t.Context(), b.JS, "")
	require.ErrorContains(t, err, "written by a newer muster")
}

func TestAtMostOneCommitLacksItsMarks(t *testing.T) {
	for _, records := range []int{0, 40} {
		b := bustest.Start(t)
		j, err := journal.Open(t.Context(), b.JS, "")
		require.NoError(t, err)
		_, err = j.Survey(t.Context(), &core.Locks{})
		require.NoError(t, err)
		for range 3 {
			addRecords(t, b, j, records)
			require.NoError(t, j.Commit(t.Context()))
		}
		require.NoError(t, j.AwaitMarks())
		var marked store.Position
		_, err = store.ReadLast(t.Context(), b.JS, api.StreamMarks, store.LogMark, &marked)
		require.NoError(t, err)
		require.Equal(t, j.Last(), marked.Sequence)

		require.NoError(t, b.JS.DeleteStream(t.Context(), api.StreamMarks))
		require.NoError(t, j.Commit(t.Context()))
		unmarked := j.Last()
		addRecords(t, b, j, records)
		require.ErrorContains(t, j.Commit(t.Context()), "write to "+api.StreamMarks)
		log, err := store.Info(t.Context(), b.JS, api.StreamLog, "")
		require.NoError(t, err)
		require.Equal(t, unmarked, log.State.LastSeq)
	}
}
