package blob_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/blob"
)

func TestSweepTakesGarbageAndAbandonedUploads(t *testing.T) {
	b, ctx := bustest.Start(t), t.Context()
	kept, err := blob.Put(ctx, b.JS, []byte("kept"))
	require.NoError(t, err)
	_, err = blob.Put(ctx, b.JS, []byte("garbage"))
	require.NoError(t, err)
	const unfinished = "$O.MUSTER_BLOBS.C.unfinished"
	_, err = b.JS.Publish(ctx, unfinished, []byte("half"))
	require.NoError(t, err)
	garbage := func(name string, _ time.Time) bool { return name != kept }
	chunks := func() map[string]uint64 {
		stream, err := b.JS.Stream(ctx, "OBJ_MUSTER_BLOBS")
		require.NoError(t, err)
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter("$O.MUSTER_BLOBS.C.>"))
		require.NoError(t, err)
		return info.State.Subjects
	}

	require.NoError(t, blob.Large.Sweep(ctx, b.JS, garbage))
	assert.Len(t, chunks(), 2)
	assert.Contains(t, chunks(), unfinished, "it may still be under way")
	require.NoError(t, blob.SweepAt(blob.Large, ctx, b.JS, garbage, time.Now().Add(time.Hour)))
	assert.Len(t, chunks(), 1)
	data, err := blob.Large.Get(ctx, b.JS, kept)
	require.NoError(t, err)
	assert.Equal(t, "kept", string(data))
}
