package cli_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// bareServer points the user at a server that has muster's streams and no services. It returns the coordinator's side.
func bareServer(t *testing.T, u *user) jetstream.JetStream {
	server, err := broker.Start(broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	conn, err := server.Connect(access.Coordinator)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, _ := jetstream.New(conn)
	require.NoError(t, store.Ensure(t.Context(), js, store.Layout{Memory: true}))
	u.env["NATS_URL"] = server.URL(access.Operator)
	return js
}

func doctorsComplaints(u *user) string {
	var complaints []string
	for _, f := range decode[struct{ Findings []api.Finding }](u.exits(1, "doctor", "--json")).Findings {
		if !f.OK {
			complaints = append(complaints, f.Service+": "+f.Message)
		}
	}
	return strings.Join(complaints, "\n")
}

func TestDoctorAndWhyNameAFaultOfTheBus(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	js := bareServer(t, u)
	waiting := u.begin("why", "job").says("waiting for a coordinator: no service answers")

	log, err := js.Stream(t.Context(), api.StreamLog)
	require.NoError(t, err)
	cfg := log.CachedInfo().Config
	cfg.AllowAtomicPublish = false
	_, err = js.UpdateStream(t.Context(), cfg)
	require.NoError(t, err)

	const cause = "the stream MUSTER_LOG has atomic publish off"
	assert.Contains(t, doctorsComplaints(u), "nats: "+cause)
	waiting.says("waiting for a coordinator: " + cause).interrupt()
	u.begin("why", "job").says("warning: " + cause).interrupt()
}

func TestDoctorWithoutAServerExaminesTheStoreOfMusterUp(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	up := u.begin("up", "--listen", "127.0.0.1:0", "--http", "off").says("muster is up")
	assert.Regexp(t, `^ok +store: `, u.exits(0, "doctor").out.String())
	up.interrupt()
	up.exits(0)

	require.NoError(t, os.RemoveAll(filepath.Join(u.env["MUSTER_DATA"], "server/jetstream/MUSTER/streams", api.StreamLog)))
	assert.Regexp(t, "^store: .*damaged.*muster repair", doctorsComplaints(u))
}

func TestDoctorNamesACoordinatorThatHoldsItsLeaseAndDoesNotServe(t *testing.T) {
	t.Parallel()
	for want, handlers := range map[string]map[string]bus.Handler{
		"does not answer: no service answers": nil,
		"refuses the check: not today": {api.SubjectRunList: func(context.Context, []byte) (any, error) {
			return nil, api.Errorf(api.CodeConflict, "not today")
		}},
	} {
		u := newUser(t)
		js := bareServer(t, u)
		var holder sync.WaitGroup
		t.Cleanup(holder.Wait)
		holder.Go(func() {
			lease.Hold(t.Context(), js, lease.Claim{Name: "coordinator"}, func(ctx context.Context, _ *lease.Lease) error {
				return bus.Serve(ctx, js.Conn(), "coordinator", handlers)
			})
		})
		require.Eventually(t, func() bool {
			held, _ := lease.Held(t.Context(), js, "coordinator")
			return held
		}, time.Minute, time.Millisecond)
		assert.Contains(t, doctorsComplaints(u), "coordinator: the service holds its lease but "+want)
	}
}
