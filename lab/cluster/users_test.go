package cluster_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

func succeeds(t *testing.T, ended musterlab.Ended) musterlab.Ended {
	t.Helper()
	require.Zero(t, ended.Code, "%s%s", ended.Out, ended.Err)
	return ended
}

const holdPlan = "targets: {all: [a]}\nstages: [{name: hold, action: event.wait, targets: all, with: {event: go}}]"

func TestAUserIsAddedToTheClusterAndRemoved(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.start("coordinator").Await(t, `"active"`)
	added := succeeds(t, s.sh.Run("muster", "user", "add", "alice", "--role", "operator", "--cluster", s.Dir))
	assert.Contains(t, added.Err, "SIGHUP")
	succeeds(t, s.sh.Run("muster", "cluster", s.Dir))
	alice := s.as("alice")
	assert.Contains(t, alice.Run("muster", "runs").Err, "Authorization Violation")
	s.ReloadOnce()
	early := alice.Start("muster", "runs")
	early.Await(t, "another SIGHUP")
	early.Kill()
	s.ReloadOnce()

	succeeds(t, alice.Run("muster", "run", s.sh.File(holdPlan), "--id", "job", "--detach"))
	context := filepath.Join(s.Dir, "contexts", "alice.json")
	succeeds(t, s.sh.Run("nats", "--context", context, "--timeout", "1m", "pub", "-J", api.CommandCancel, `{"run": "job"}`))
	report, _ := alice.Report("watch", "job")
	assert.Equal(t, api.Cancelled, report.Status)
	assert.Equal(t, "alice", report.StartedBy)

	// The servers keep the account of a user whose role changes, but must not keep its rights.
	succeeds(t, s.sh.Run("muster", "user", "remove", "alice", "--cluster", s.Dir))
	succeeds(t, s.sh.Run("muster", "user", "add", "alice", "--role", "ci", "--cluster", s.Dir))
	s.Reload()
	alice = s.as("alice")
	assert.Contains(t, alice.Run("muster", "approve", "job").Err, "only an operator can approve")
	s.must("alice", "nats", "--timeout", "1m", "pub", "-J", api.CommandApprove, `{"run": "job", "reason": "published"}`)
	s.until("the command is refused", func() bool {
		return strings.Contains(strings.Join(s.history("job"), ""), "published")
	})
	assert.Equal(t, []string{
		"alice run ()", "alice cancel ()", "alice approve (): not_allowed", "alice approve (published): not_allowed",
	}, s.history("job"))

	open := s.Connect("alice")
	succeeds(t, s.sh.Run("muster", "user", "remove", "alice", "--cluster", s.Dir))
	s.Reload()
	assert.Eventually(t, open.IsClosed, 2*time.Minute, 10*time.Millisecond)
	assert.Contains(t, alice.Run("muster", "runs").Err, "Authorization Violation")
	s.must("operator", "muster", "status", "job", "--json")
}

// One server keeps a users.conf that stamps nothing, as in an upgrade that has missed a server.
func TestAServerWithOlderUsersGivesNobodyMoreRights(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	path := filepath.Join(s.Dir, "nats", "users.conf")
	current, err := os.ReadFile(path)
	require.NoError(t, err)
	older := string(current)
	for _, edit := range [][2]string{
		{`(?s)mappings \{.*?\}`, ""}, {`"(\$SYS\.REQ\.USER\.INFO|muster\.by\.\*[^"]*)"\n`, "\n"},
		{`\{service: "muster\.by\.operator[^\n]*`, ""}, {`muster\.by\.\w+\.\w+\.`, "muster."},
	} {
		older = regexp.MustCompile(edit[0]).ReplaceAllString(older, edit[1])
	}
	require.NoError(t, os.WriteFile(path, []byte(older), 0o600))
	s.Nodes[0].Kill()
	s.Nodes[0].Start()
	s.AwaitHealth()
	on := func(node int, user string) *musterlab.Shell {
		urls := strings.Split(strings.TrimPrefix(s.As(user)[0], "NATS_URL="), ",")
		return s.as(user).With("NATS_URL=" + urls[node])
	}

	const advice = "run `muster cluster DIR`"
	refused := on(0, "coordinator").Run("muster-coordinator")
	assert.Equal(t, 2, refused.Code)
	assert.Contains(t, refused.Err, advice)
	assert.Contains(t, on(0, "operator").Run("muster", "doctor").Out, advice)

	on(1, "coordinator").Start("muster-coordinator").Await(t, `"active"`)
	succeeds(t, on(1, "operator").Run("muster", "run", s.sh.File(holdPlan), "--id", "job", "--detach"))
	assert.Contains(t, on(0, "ci").Run("muster", "cancel", "job").Err, advice)
	succeeds(t, on(0, "ci").Run("nats", "--timeout", "1m", "pub", "-J", api.CommandCancel, `{"run": "job"}`))
	refusal := on(1, "viewer").Run("nats", "sub", "--all", "--raw", "--count=1", "--wait=1m", "muster.event.command.refused.>")
	assert.Contains(t, refusal.Out, api.CodeNotAllowed)
}

func TestANamedUserOfMusterUpWorksWithTheNATSCLI(t *testing.T) {
	t.Parallel()
	sh := musterlab.NewShell(t, "MUSTER_DATA="+t.TempDir())
	sh.Start("muster", "up", "--listen", "127.0.0.1:0", "--http", "off").Await(t, "In another terminal")
	succeeds(t, sh.Run("muster", "user", "add", "alice", "--role", "operator"))
	printed := succeeds(t, sh.Run("muster", "env", "--user", "alice")).Out
	alice := sh.With("NATS_URL=" + strings.Split(printed, "'")[1])
	nats := func(args ...string) string {
		return succeeds(t, alice.Run("nats", append(args, "--timeout", "1m")...)).Out
	}

	assert.Contains(t, nats("micro", "info", "coordinator"), api.SubjectRunStart)
	start, _ := json.Marshal(map[string]string{"id": "job", "plan": holdPlan})
	assert.Contains(t, nats("request", "--raw", "--no-templates", api.SubjectRunStart, string(start)), `"job"`)
	nats("pub", "-J", api.CommandCancel, `{"run": "job"}`)
	finished := nats("sub", "--all", "--raw", "--count=1", "--wait=1m", "muster.run.job.finished")
	assert.Contains(t, finished, `"started_by":"alice"`)

	succeeds(t, sh.Run("muster", "user", "remove", "alice"))
	assert.Contains(t, alice.Run("nats", "rtt").Err, "Authorization Violation")
}
