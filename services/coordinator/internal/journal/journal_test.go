package journal_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

func TestALeaderThatWasOvertakenWritesNothing(t *testing.T) {
	for _, records := range []int{0, 1, 40} {
		b := bustest.Start(t)
		old, err := journal.Open(t.Context(), b.JS, "old")
		require.NoError(t, err)
		if records != 1 { // one case has it overtaken on an empty log
			require.NoError(t, old.Commit(t.Context()))
		}
		next, err := journal.Open(t.Context(), b.JS, "next")
		require.NoError(t, err)
		require.NoError(t, next.Commit(t.Context()))

		for range records {
			old.Add(&nats.Msg{Subject: "muster.run.r.note", Data: []byte("{}")}, nil)
		}
		require.ErrorContains(t, old.Commit(t.Context()), "wrong last sequence")
		log, err := b.JS.Stream(t.Context(), api.StreamLog)
		require.NoError(t, err)
		require.Equal(t, next.Last(), log.CachedInfo().State.LastSeq)
	}
}

func TestACursorPastTheEndOfItsStreamStartsOver(t *testing.T) {
	b := bustest.Start(t)
	_, err := b.JS.Publish(t.Context(), api.CommandCancel, nil)
	require.NoError(t, err)
	j, err := journal.Open(t.Context(), b.JS, "")
	require.NoError(t, err)
	j.Cursor.Events, j.Cursor.Commands = 7, 1
	require.NoError(t, j.Commit(t.Context()))

	j, err = journal.Open(t.Context(), b.JS, "")
	require.NoError(t, err)
	require.Equal(t, journal.Cursor{V: core.Version, Commands: 1}, j.Cursor)
}

func TestALogFromALaterVersionIsRefused(t *testing.T) {
	b := bustest.Start(t)
	later := fmt.Appendf(nil, `{"v": %d, "kind": "started", "run": "r"}`, core.Version+1)
	_, err := b.JS.Publish(t.Context(), "muster.run.r.started", later)
	require.NoError(t, err)
	_, _, err = journal.Replay(t.Context(), b.JS, "r", &core.Locks{})
	require.ErrorContains(t, err, "written by a newer muster")
}
