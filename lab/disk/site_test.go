// Package disk_test runs `muster up` and `muster run` on damaged stores and on full disks. MAAS is simulated in the
// test's process, and counts the changes that muster asks for.
//
// For the corruptions, `muster up` is killed while it holds nine runs: ended, cancelled, halfway, deploying, and still
// queued. For each seed, a copy of its store gets one corruption: a flipped bit, a zeroed range, a file that is cut
// short, or a deleted file or stream.
//
// The restart must either be whole, or be refused with a cause and then work after `muster repair`. Each run must keep
// its verdict or be reported as set aside, and MAAS must see no change twice. A kill without a corruption must never be
// taken for damage.
package disk_test

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/client"
)

const waitTimeout = time.Minute

// site is a simulated MAAS, a data directory, and the latest `muster up` process that was started on them.
type site struct {
	*client.Client
	t      *testing.T
	region *maassim.MAAS
	data   string
	sh     *musterlab.Shell
	server *labtest.Process
	js     jetstream.JetStream
}

func newSite(t *testing.T, data string, machines map[string]maas.Status) *site {
	region, err := maassim.New(maassim.Config{Deploy: 100 * time.Millisecond, Commission: 100 * time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(region.Close)
	for name, status := range machines {
		require.NoError(t, region.Add(maassim.Machine{Name: name, Status: status}))
	}
	sh := musterlab.NewShell(t, "MUSTER_DATA="+data, "MUSTER_MAAS_URL="+region.URL, "MUSTER_MAAS_API_KEY="+region.APIKey)
	return &site{t: t, region: region, data: data, sh: sh}
}

// up starts `muster up`. It returns true once the server is ready, or false if the server exits first.
func (s *site) up() bool {
	s.server = s.sh.Start("muster", "up", "--listen", "127.0.0.1:0", "--http", "off")
	for giveUp := time.After(waitTimeout); !strings.Contains(s.server.Output(), "In another terminal"); {
		if s.server.Ended() {
			return false
		}
		select {
		case <-giveUp:
			require.FailNow(s.t, "muster up neither serves nor exits")
		case <-time.After(10 * time.Millisecond):
		}
	}
	address, err := embedded.ServerStore(s.data).URL(access.Operator)
	require.NoError(s.t, err)
	conn, err := bus.Connect(address, "test")
	require.NoError(s.t, err)
	s.t.Cleanup(conn.Close)
	s.Client = client.New(conn)
	s.js, _ = jetstream.New(conn)
	return true
}

func (s *site) stop() {
	s.server.Signal(syscall.SIGTERM)
	require.Zero(s.t, s.server.Wait())
}

// start starts a run on the server, without waiting for the run to end.
func (s *site) start(id, plan string) {
	ended := s.sh.Run("muster", "run", s.sh.File(plan), "--id", id, "--detach")
	require.Zero(s.t, ended.Code, ended.Err)
}

func (s *site) publish(subject string, body any) {
	data, err := json.Marshal(body)
	require.NoError(s.t, err)
	_, err = s.js.Publish(s.t.Context(), subject, data)
	require.NoError(s.t, err)
}

// verdict waits for a run to end, and returns its status. The run need not exist yet: its start command may be queued.
func (s *site) verdict(id string) api.Status {
	ctx, cancel := context.WithTimeout(s.t.Context(), waitTimeout)
	defer cancel()
	for {
		report, err := s.Wait(ctx, id)
		if err == nil {
			return report.Status
		}
		select {
		case <-ctx.Done():
			require.FailNow(s.t, "the run does not end", "%s: %v\n%v", id, err, s.sh.Run("muster", "why", id))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (s *site) await(what string, happened func() bool) {
	s.t.Helper()
	require.Eventually(s.t, happened, waitTimeout, 10*time.Millisecond, what)
}

func (s *site) read(path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(s.t, err)
	return data
}
