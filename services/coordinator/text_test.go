package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/trytext"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// newTextRig returns a rig whose worker writes each try's id as its text, and whose runs are purged after a second.
func newTextRig(t *testing.T) *rig {
	r := newRig(t)
	r.config.Retain = time.Second
	apply := func(ctx context.Context, t *worker.Task, p saltspec.StateParams) error {
		fmt.Fprintln(t.Text(), t.ID)
		return r.apply(ctx, t, p)
	}
	worker.Handle(r.worker, saltspec.State, time.Hour, apply)
	r.lead()
	r.work()
	return r
}

func (r *rig) texts(run, target string) []api.Text {
	texts, err := r.Texts(r.t.Context(), run, target)
	require.NoError(r.t, err)
	return texts
}

func (r *rig) awaitTextCount(count uint64) {
	r.t.Helper()
	require.Eventually(r.t, func() bool {
		info, err := store.Info(r.t.Context(), r.JS, api.StreamText, "")
		return err == nil && info.State.Msgs == count
	}, time.Minute, 20*time.Millisecond)
}

func TestTextIsPurgedWithItsRunAndNeverShownForALaterRunOfThatID(t *testing.T) {
	r := newTextRig(t)
	r.start("job", statePlan("a"))
	r.verdict("job")
	old := r.texts("job", "a")
	require.Len(t, old, 1)
	r.clock.Advance(2 * time.Second)
	r.awaitTextCount(0)

	t.Log("a text that is stored after the purge goes in a later sweep")
	late := trytext.Stored{Text: old[0], ID: "late", Task: old[0].Content[:len(old[0].Content)-1]}
	require.NoError(t, trytext.Put(t.Context(), r.JS, late))
	r.awaitTextCount(0)

	t.Log("and is not shown if the id is in use again by then")
	r.start("job", statePlan("a"))
	r.verdict("job")
	require.NoError(t, trytext.Put(t.Context(), r.JS, late))
	current := r.texts("job", "a")
	require.Len(t, current, 1)
	assert.NotEqual(t, old[0].Content, current[0].Content)
}

func TestTextThatTheStoreDroppedIsReportedAsMissing(t *testing.T) {
	r := newTextRig(t)
	r.start("job", statePlan("a"))
	r.verdict("job")
	stream, err := r.JS.Stream(t.Context(), api.StreamText)
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context()))
	texts := r.texts("job", "a")
	require.Len(t, texts, 1)
	assert.True(t, texts[0].Missing)

	t.Log("without the stream, runs are still carried out and purged")
	require.NoError(t, r.JS.DeleteStream(t.Context(), api.StreamText))
	r.start("next", statePlan("a"))
	assert.Equal(t, api.Succeeded, r.verdict("next"))
	_, err = r.Texts(t.Context(), "next", "a")
	require.ErrorContains(t, err, "has no stream MUSTER_TEXT")
	r.clock.Advance(2 * time.Second)
	require.Eventually(t, func() bool {
		_, err := r.Get(t.Context(), "next")
		return errors.Is(err, code(api.CodeNotFound))
	}, time.Minute, 20*time.Millisecond)
}
