// Package notify_test checks, through the built programs, that a webhook hears of a run whatever was down at its end.
package notify_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

const (
	secret  = "Zq7secret"
	failing = "targets: {all: [a]}\nstages: [{name: s, action: event.wait, targets: all, with: {event: never}, timeout: 1ms}]"
)

// receiver is a webhook on loopback, which is down until start is called.
type receiver struct {
	t       *testing.T
	address string
	heard   sync.Map // "TYPE RUN"
}

func newReceiver(t *testing.T) *receiver {
	t.Parallel()
	return &receiver{t: t, address: fmt.Sprint("127.0.0.1:", labtest.FreePort(t))}
}

func (r *receiver) setting() string { return "MUSTER_NOTIFY_URL=http://" + r.address + "/" + secret }

func (r *receiver) start() {
	listener, err := net.Listen("tcp", r.address)
	require.NoError(r.t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		var event struct{ Type, Subject string }
		if json.NewDecoder(request.Body).Decode(&event) == nil {
			r.heard.Store(event.Type+" "+event.Subject, true)
		}
	})}
	go server.Serve(listener) //nolint:errcheck // it ends only when it is closed
	r.t.Cleanup(func() { _ = server.Close() })
}

func (r *receiver) hasHeard(event, run string) bool {
	_, heard := r.heard.Load("muster.run." + event + " " + run)
	return heard
}

func (r *receiver) await(run string) {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return r.hasHeard("finished", run) && r.hasHeard("lost", run) },
		3*time.Minute, 20*time.Millisecond, run)
}

func fail(t *testing.T, sh *musterlab.Shell, id string) musterlab.Ended {
	t.Helper()
	ended := sh.Run("muster", "run", sh.File(failing), "--id", id)
	require.Equal(t, 1, ended.Code, "%s%s", ended.Out, ended.Err)
	return ended
}

func TestAReceiverThatWasDownHearsAfterTheNotifierWasKilled(t *testing.T) {
	r := newReceiver(t)
	cluster, sh := musterlab.StartNATS(t, 3), musterlab.NewShell(t, "MUSTER_LEASE=5s")
	ci, service := sh.With(cluster.As("ci")...), sh.With(cluster.As("notifier")...).With(r.setting())
	sh.With(cluster.As("coordinator")...).Start("muster-coordinator").Await(t, `"active"`)
	first := service.Start("muster-notifier")
	first.Await(t, `"active"`)
	fail(t, ci, "receiver-down")
	first.Await(t, "cannot deliver")
	doctor := ci.Run("muster", "doctor", "--json")
	assert.Contains(t, doctor.Out, "webhook 1: connection refused")

	first.Kill()
	fail(t, ci, "both-down")
	r.start()
	second := service.Start("muster-notifier")
	r.await("receiver-down")
	r.await("both-down")
	assert.NotContains(t, first.Output()+second.Output()+doctor.Out, secret)
}

func TestAReceiverThatWasDownHearsAfterMusterUpWasKilled(t *testing.T) {
	r := newReceiver(t)
	sh := musterlab.NewShell(t, r.setting())
	start := func() *labtest.Process {
		up := sh.Start("muster", "up", "--listen", "127.0.0.1:0", "--http", "off")
		up.Await(t, "muster is up")
		return up
	}
	up := start()
	fail(t, sh, "night")
	up.Kill()
	r.start()
	start()
	r.await("night")
}

func TestRepeatingOrResumingAnEndedRunDeliversWhatIsLeft(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"run", "resume"} {
		t.Run(command, func(t *testing.T) {
			r := newReceiver(t)
			plain := musterlab.NewShell(t)
			sh := plain.With(r.setting())
			fail(t, sh, "night")
			r.start()
			again := []string{"resume", "night"}
			if command == "run" {
				again = []string{"run", sh.File(failing), "--id", "night"}
			}
			assert.Contains(t, plain.Run("muster", again...).Err, "the setting `notify` is missing here")
			require.Eventually(t, func() bool { // a busy machine may need more than the command's ten seconds
				return sh.Run("muster", again...).Code == 1 && r.hasHeard("finished", "night") && r.hasHeard("lost", "night")
			}, 3*time.Minute, 20*time.Millisecond)
			assert.NotContains(t, plain.Run("muster", again...).Err, "webhook")
		})
	}
}

func TestARunWithoutAServerSaysWhatIsUndeliveredAndDeliversItLater(t *testing.T) {
	r := newReceiver(t)
	sh := musterlab.NewShell(t, r.setting())
	ended := fail(t, sh, "night")
	assert.Contains(t, ended.Err, "To try again: muster notify night")
	assert.NotContains(t, ended.Out+ended.Err, secret)

	other := sh.With("MUSTER_NOTIFY_URL=http://"+r.address+"/other", "MUSTER_NOTIFY_FORMAT=slack")
	refused := other.Run("muster", "notify", "night")
	assert.Equal(t, 1, refused.Code)
	assert.Contains(t, refused.Err, "kept for a webhook that the setting")

	r.start()
	later := sh.Run("muster", "notify", "night")
	require.Zero(t, later.Code, later.Err)
	assert.True(t, r.hasHeard("finished", "night"))

	ended = fail(t, sh, "day")
	assert.True(t, r.hasHeard("finished", "day"), ended.Err)
	sh.Run("muster", "rehearse", sh.File(failing))
	heard := 0
	for range r.heard.Range {
		heard++
	}
	assert.Equal(t, 4, heard, "two events of each run, and none of the rehearsal")
}
