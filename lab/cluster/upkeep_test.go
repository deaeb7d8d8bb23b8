package cluster_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// steps returns a plan that waits for each signal in turn. After each signal comes a stage that needs a worker.
func steps(signals ...string) string {
	plan := "targets: {all: [a]}\nstages:\n"
	for _, signal := range signals {
		plan += fmt.Sprintf(`
  - {name: wait-%[1]s, action: event.wait, targets: all, with: {event: %[1]s}}
  - {name: %[1]s, action: port.wait, targets: all, with: {host: 127.0.0.1, port: 1, state: stopped}}
`, signal)
	}
	return plan
}

func stop(t *testing.T, p *labtest.Process) {
	t.Helper()
	p.Signal(syscall.SIGTERM)
	assert.Zero(t, p.Wait())
}

// The test replaces passwords, services and NATS servers in turn. lab/upgrade starts from the released version.
func TestARunGoesOnThroughARollingUpgrade(t *testing.T) {
	t.Parallel()
	s := newSite(t, "MUSTER_LEASE=10m") // a lease cannot expire during the test, so a stopping service must release it
	running := map[string]*labtest.Process{"coordinator": s.start("coordinator"), "port-prober": s.start("port-prober")}
	running["port-prober"].Await(t, `"active"`)
	impostor := s.as("operator").Run("muster-port-prober")
	assert.Equal(t, 2, impostor.Code)
	assert.Contains(t, impostor.Err, "may not act as port-prober")
	job := s.as("ci").Start("muster", "run", s.sh.File(steps("users", "services", "servers")))
	job.Await(t, "6 stages")

	// Deleting a user's file makes `muster cluster` replace that user's password, and keep all others.
	before, old := s.As("ci"), s.as("viewer")
	require.NoError(t, os.Remove(filepath.Join(s.Dir, "users", "viewer.env")))
	assert.Contains(t, s.sh.Run("muster", "cluster", s.Dir).Err, "New passwords for: viewer.")
	assert.Equal(t, before, s.As("ci"))
	s.Reload()
	assert.Contains(t, old.Run("muster", "runs").Err, "Authorization Violation")
	s.must("viewer", "muster", "runs")
	s.signal("users", "a")
	job.Await(t, " users ")

	for _, name := range []string{"port-prober", "coordinator"} {
		next := s.start(name)
		next.Await(t, `"standing by"`)
		stop(t, running[name])
		next.Await(t, `"active"`)
	}
	s.signal("services", "a")
	job.Await(t, " services ")

	for _, node := range s.Nodes {
		node.Signal(syscall.SIGTERM)
		node.Wait()
		node.Start()
		s.AwaitHealth()
	}
	s.signal("servers", "a")
	job.Await(t, "succeeded after")
	assert.Zero(t, job.Wait())
}

func TestABackupIsRestoredOnANewCluster(t *testing.T) {
	t.Parallel()
	from, backup := newSite(t), filepath.Join(t.TempDir(), "backup")
	coordinator := from.start("coordinator")
	prober := from.start("port-prober")
	prober.Await(t, `"active"`)
	// The comment makes the plan too large for a message, so the plan goes through the object store.
	plan := from.sh.File(steps("one", "two") + "#" + strings.Repeat("-", 300<<10))
	port := labtest.FreePort(t)
	from.must("ci", "muster", "run", "--id", "stale", "--detach", from.sh.File(fmt.Sprintf(
		"targets: {all: [127.0.0.1]}\nstages: [{name: open, action: port.wait, targets: all, with: {port: %d}}]", port)))
	for _, id := range []string{"ended", "live"} {
		from.must("ci", "muster", "run", plan, "--id", id, "--detach")
	}
	from.signal("one", "a")
	from.as("viewer").Start("muster", "watch", "live").Await(t, " one ")
	from.must("ci", "muster", "cancel", "ended")
	ended := from.must("viewer", "muster", "status", "ended", "--json")
	first, _ := from.as("viewer").Report("status", "live")

	stop(t, coordinator)
	from.must("admin", "nats", "backup", "account", "--force", "--no-consumers", backup)
	prober.Kill()
	for _, node := range from.Nodes {
		node.Kill()
	}

	to := newSite(t)
	to.must("admin", "nats", "backup", "restore", "account", backup)
	to.must("operator", "nats", "pub", "-J", "muster.cmd.run.cancel", `{"run": "stale"}`)
	to.signal("two", "a")
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	require.NoError(t, err)
	defer listener.Close()
	to.start("coordinator")
	stale, _ := to.as("viewer").Report("watch", "stale")
	assert.Equal(t, api.Cancelled, stale.Status)
	to.start("port-prober").Await(t, `"active"`)
	assert.JSONEq(t, ended, to.must("viewer", "muster", "status", "ended", "--json"))
	last, code := to.as("viewer").Report("watch", "live")
	assert.Zero(t, code)
	assert.Equal(t, []string{"ci run ()", "ci cancel ()"}, to.history("ended"))
	assert.Equal(t, []string{"ci run ()", "operator cancel ()"}, to.history("stale"))
	to.must("ci", "muster", "run", plan, "--id", "new", "--detach") // uploads work again
	assert.Equal(t, musterlab.Rows(first)["one a"], musterlab.Rows(last)["one a"], "finished work is kept")
	require.NoError(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(100*time.Millisecond)))
	_, err = listener.Accept()
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded, "nothing more is done for the run that was cancelled")
}

// The first release of muster configured a cluster with a pool of connections between each pair of NATS servers. With
// that setting, about 3 in 100 stream restores fail with "no responders".
func TestRestoresFindTheirResponderOnAnUpgradedCluster(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, node := range s.Nodes {
		path := filepath.Join(s.Dir, "nats", node.Name+".conf")
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, bytes.Replace(text, []byte("pool_size: -1"), nil, 1), 0o600))
		node.Kill()
	}
	for _, node := range s.Nodes {
		node.Start()
	}
	for _, node := range s.Nodes {
		node.Await(t, "Server is ready")
	}
	require.Zero(t, s.sh.Run("muster", "cluster", s.Dir).Code)
	s.Reload()
	s.AwaitHealth()

	admin := s.Connect("admin")
	for i := range 100 {
		name := fmt.Sprint("S", i)
		config := fmt.Appendf(nil, `{"config": {"name": %q, "storage": "memory", "num_replicas": 3}}`, name)
		answer, err := admin.Request("$JS.API.STREAM.RESTORE."+name, config, time.Minute)
		require.NoError(t, err)
		var restore struct {
			Subject string `json:"deliver_subject"`
		}
		require.NoError(t, json.Unmarshal(answer.Data, &restore))
		require.NotEmpty(t, restore.Subject, "%s", answer.Data)
		_, err = admin.Request(restore.Subject, nil, time.Minute) // an empty chunk ends the restore
		require.NoError(t, err)
	}
}
