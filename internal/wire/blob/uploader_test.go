package blob_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestAnUploadersOwnObjectIsSweptWithItsChunks(t *testing.T) {
	b, ctx := bustest.Start(t), t.Context()
	ci, _ := jetstream.New(b.As(access.CI))
	name, err := blob.Put(ctx, ci, []byte("plan"))
	require.NoError(t, err)
	keep := func(string, time.Time) bool { return false }
	require.NoError(t, blob.SweepAt(blob.Uploads, ctx, b.JS, keep, time.Now().Add(time.Hour)))
	_, err = blob.Large.GetFrom(ctx, b.JS, access.CI, name)
	require.NoError(t, err)
	require.NoError(t, blob.Uploads.Sweep(ctx, b.JS, func(string, time.Time) bool { return true }))
	info, err := store.Info(ctx, b.JS, "OBJ_"+api.BucketUploads, "")
	require.NoError(t, err)
	require.Zero(t, info.State.Msgs)
}
