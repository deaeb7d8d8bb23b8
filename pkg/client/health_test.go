package client_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/client"
)

func TestWhyBeginsWithAFaultOfTheBusWhileARunGoesOn(t *testing.T) {
	b := bustest.Start(t)
	b.Go(func(ctx context.Context) error {
		return bus.Serve(ctx, b.Conn, "coordinator", map[string]bus.Handler{
			api.SubjectRunWhy: bus.JSON(func(_ context.Context, r api.RunRequest) (any, error) {
				return api.Why{Status: api.Status(r.Run), Causes: []api.Cause{{Subject: "cmp01"}}}, nil
			}),
		})
	})
	causes := func(status api.Status) []api.Cause {
		why, err := client.New(b.Conn).Why(t.Context(), string(status))
		require.NoError(t, err)
		return why.Causes
	}
	assert.Len(t, causes(api.Running), 1)

	log, err := b.JS.Stream(t.Context(), api.StreamLog)
	require.NoError(t, err)
	cfg := log.CachedInfo().Config
	cfg.AllowAtomicPublish = false
	_, err = b.JS.UpdateStream(t.Context(), cfg)
	require.NoError(t, err)

	assert.Len(t, causes(api.Failed), 1)
	first := causes(api.Running)[0]
	assert.Equal(t, "nats", first.Subject)
	assert.Contains(t, first.Message, "atomic publish off")
}
