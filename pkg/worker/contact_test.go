package worker_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

func TestAWorkerThatMayNotReadItsEarlierReportsStaysActive(t *testing.T) {
	t.Parallel()
	server, err := broker.Start(broker.Config{Dir: t.TempDir(), Workers: action.Catalog{{Service: service}}})
	require.NoError(t, err)
	defer server.Stop()
	admin, err := server.Connect(access.Admin)
	require.NoError(t, err)
	defer admin.Close()
	js, err := jetstream.New(admin)
	require.NoError(t, err)
	require.NoError(t, store.Ensure(t.Context(), js, store.Layout{Memory: true}))
	conn, err := server.Connect(service.Name) // this user may not read events
	require.NoError(t, err)
	defer conn.Close()

	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	defer stop()
	w := worker.New(worker.Config{Conn: conn}, service)
	w.Watch(func(active context.Context) error {
		assert.Nil(t, w.Recall(active))
		if active.Err() == nil {
			stop()
		}
		return nil
	})
	require.NoError(t, w.Run(ctx))
	assert.ErrorIs(t, ctx.Err(), context.Canceled)
}
