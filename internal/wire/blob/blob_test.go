package blob_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestBlobs(t *testing.T) {
	js, ctx := bustest.Start(t).JS, t.Context()
	bucket, err := js.ObjectStore(ctx, api.BucketBlobs)
	require.NoError(t, err)
	data := json.RawMessage(`{"a": "` + strings.Repeat("x", 3<<20) + `"}`)
	put := func() *jetstream.ObjectInfo {
		name, err := blob.Put(ctx, js, data)
		require.NoError(t, err)
		require.Equal(t, blob.Name(data), name)
		got, err := blob.Inline(ctx, js, blob.Ref(name))
		require.NoError(t, err)
		require.Equal(t, data, got)
		info, err := bucket.GetInfo(ctx, name)
		require.NoError(t, err)
		return info
	}
	first, second := put(), put()
	assert.Equal(t, first.NUID, second.NUID, "the chunks stay, for whoever is reading them")
	assert.True(t, second.ModTime.After(first.ModTime), "the age is renewed")

	require.NoError(t, bucket.Delete(ctx, first.Name))
	_, err = blob.Large.Get(ctx, js, first.Name)
	require.ErrorIs(t, err, jetstream.ErrObjectNotFound)
	assert.NotEqual(t, first.NUID, put().NUID, "what was deleted is stored again")

	small, err := blob.Inline(ctx, js, json.RawMessage(`{}`))
	require.NoError(t, err)
	assert.JSONEq(t, `{}`, string(small))
}

func TestSweepsLeaveNothingOfWhatTheyDelete(t *testing.T) {
	js, ctx := bustest.Start(t).JS, t.Context()
	data := []byte("#cloud-config")
	kept, gone := blob.FileName("kept", blob.Name(data)), blob.FileName("gone", blob.Name(data))
	messages := func() uint64 {
		stream, err := js.Stream(ctx, "OBJ_"+api.BucketFiles)
		require.NoError(t, err)
		return stream.CachedInfo().State.Msgs
	}
	require.NoError(t, blob.Files.Put(ctx, js, kept, data))
	before := messages()
	require.NoError(t, blob.Files.Put(ctx, js, gone, data))
	for range 2 {
		require.NoError(t, blob.Files.Sweep(ctx, js, func(name string, _ time.Time) bool { return name == gone }))
	}
	assert.Equal(t, before, messages())

	require.NoError(t, blob.Files.Put(ctx, js, gone, data))
	for _, name := range []string{kept, gone} {
		got, err := blob.Files.Get(ctx, js, name)
		require.NoError(t, err)
		assert.Equal(t, data, got)
	}
}
