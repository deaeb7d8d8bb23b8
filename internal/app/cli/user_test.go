package cli_test

import (
	"fmt"
	osuser "os/user"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

const waitingPlan = "targets: {all: [a]}\nstages: [{name: hold, action: event.wait, targets: all, with: {event: go}}]"

func TestUsersComeAndGoWhileUpIsRunningOrStopped(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.exits(0, "user", "add", "alice", "--role", "operator")
	up := u.up()
	alice := u.as("alice")
	var adding []*command
	for i := range 4 {
		adding = append(adding, u.begin("user", "add", fmt.Sprint("job", i), "--role", "ci"))
	}
	for i, add := range adding {
		add.exits(0)
		u.as(fmt.Sprint("job", i)).exits(0, "runs")
	}
	job := u.as("job0")
	job.exits(0, "run", u.file(waitingPlan), "--id", "job", "--detach")
	watching := alice.begin("watch", "job").says("hold")

	u.exits(0, "user", "remove", "job0")
	job.exits(2, "runs").says("Authorization Violation")
	u.exits(2, "env", "--user", "job0").says("job1")
	u.exits(0, "user", "add", "job0", "--role", "viewer")
	job.exits(2, "runs").says("Authorization Violation")
	u.as("job0").exits(2, "cancel", "job").says("may not")
	report := decode[api.Report](alice.exits(0, "status", "job", "--json"))
	assert.Equal(t, api.Running, report.Status)
	assert.Equal(t, "job0", report.StartedBy)
	alice.exits(0, "cancel", "job")
	watching.exits(1)

	up.stop(0)
	for _, name := range []string{"job1", "job2", "job3"} {
		u.exits(0, "user", "remove", name)
	}
	assert.JSONEq(t, `{"users": [{"name": "alice", "role": "operator"}, {"name": "job0", "role": "viewer"}]}`,
		u.exits(0, "user", "list", "--json").out.String())
}

func TestAMistakeChangesNoUser(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.exits(2, "user").says("add, remove or list")
	u.exits(2, "user", "add", "alice").says("--role operator")
	u.exits(2, "user", "add", "alice", "--role", "admin").says("operator, ci or viewer")
	u.exits(2, "user", "add", "salt-bridge", "--role", "ci").says("a user and a worker")
	u.exits(2, "user", "remove", "operator").says("no named user")
	u.exits(2, "user", "add", "alice", "--role", "ci", "--cluster", t.TempDir()).says("no cluster.json")
	u.exits(2, "user", "add", "alice", "--role", "ci", "--server", "nats://127.0.0.1:1").says("--cluster DIR")
	assert.JSONEq(t, `{"users": []}`, u.exits(0, "user", "list", "--json").out.String())
}

func TestAnEmbeddedRunNamesTheOperatingSystemsUser(t *testing.T) {
	t.Parallel()
	me, err := osuser.Current()
	require.NoError(t, err)
	u := newUser(t)
	plan := u.doorPlan(newDoor(t, true), "1m")
	for _, verb := range []string{"run", "rehearse"} {
		assert.Equal(t, me.Username, decode[api.Report](u.exits(0, verb, plan, "--json")).StartedBy, verb)
	}
	u.up()
	assert.Equal(t, "operator", decode[api.Report](u.exits(0, "run", plan, "--json")).StartedBy)
}
