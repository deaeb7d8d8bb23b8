package journal_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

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

		for range records {
			entry, err := journal.Encode(t.Context(), b.JS, new(core.Started("r", b.Clock.Now(), &core.Start{Plan: &plan.Plan{}})))
			require.NoError(t, err)
			old.Add(entry, nil)
		}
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
