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

func TestAnUploadersOwnObjectIsKeptForAnHour(t *testing.T) {
	b, ctx := bustest.Start(t), t.Context()
	ci, _ := jetstream.New(b.As(access.CI))
	name, err := blob.Put(ctx, ci, []byte("plan"))
	require.NoError(t, err)
	keep := func(string, time.Time) bool { return false }
	require.NoError(t, blob.SweepAt(blob.Large, ctx, b.JS, keep, time.Now().Add(30*time.Minute)))
	_, err = blob.Large.GetFrom(ctx, b.JS, access.CI, name)
	require.NoError(t, err)
	require.NoError(t, blob.SweepAt(blob.Large, ctx, b.JS, keep, time.Now().Add(2*time.Hour)))
	info, err := store.Info(ctx, b.JS, "OBJ_"+api.BucketBlobs, "")
	require.NoError(t, err)
	require.Zero(t, info.State.Msgs)
}
