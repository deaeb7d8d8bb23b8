package upgrade_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	quickPlan = "targets: {all: [a]}\nstages: [{name: s, action: reclass.node_absent, targets: all}]"
	heldPlan  = "targets: {all: [a]}\nstages: [{name: s, action: event.wait, targets: all, with: {event: go}}]"
)

var workers = []string{"maas-watcher", "salt-bridge", "reclass"}

// cluster is a site with the NATS servers that the released `muster cluster` configures.
type cluster struct {
	*site
	nats *musterlab.NATS
	// logins holds each user's variables from before the upgrade.
	logins map[string][]string
	// old holds the released services.
	old map[string]*labtest.Process
}

// newCluster starts the released services, and takes the run "job" to its middle.
func newCluster(t *testing.T) *cluster {
	c := &cluster{site: newSite(t), logins: map[string][]string{}, old: map[string]*labtest.Process{}}
	c.nats = musterlab.StartReleasedCluster(t)
	services := append([]string{"coordinator", "dashboard"}, workers...)
	for _, user := range append([]string{"viewer", "ci", "operator", "admin"}, services...) {
		c.logins[user] = c.nats.As(user)
	}
	for _, name := range services {
		c.old[name] = c.as(c.released, name).Start("muster-" + name)
	}
	c.old["coordinator"].Await(t, `"active"`)
	c.exits(0, c.as(c.released, "ci"), "muster", "run", c.path("plan.yaml"), "--id", "job", "--detach")
	c.awaitMiddle(c.as(c.released, "viewer"))
	return c
}

func (c *cluster) as(sh *musterlab.Shell, user string) *musterlab.Shell {
	return sh.With(c.logins[user]...)
}

func (c *cluster) start(service string) *labtest.Process {
	return c.as(c.current, service).Start("muster-" + service)
}

// cli runs the nats CLI as a user, and returns its output.
func (c *cluster) cli(user string, args ...string) string {
	c.t.Helper()
	return c.exits(0, c.as(c.current, user), "nats", append([]string{"--timeout", "1m"}, args...)...)
}

func (c *cluster) request(user, subject, body string) string {
	c.t.Helper()
	return c.cli(user, "request", "--raw", "--no-templates", subject, body)
}

func (c *cluster) publish(user, subject, body string) {
	c.t.Helper()
	c.cli(user, "pub", "-J", "--no-templates", subject, body)
}

func (c *cluster) verdict(run string) string {
	c.t.Helper()
	var status string
	c.await("the run "+run+" starts", func() bool {
		status = c.request("ci", "muster.api.run.wait", fmt.Sprintf(`{"run": %q, "format": "text"}`, run))
		return !json.Valid([]byte(status))
	})
	return status
}

func (c *cluster) rewriteAndReload() {
	c.exits(0, c.current, "muster", "cluster", c.nats.Dir)
	c.nats.Reload()
	c.nats.AwaitHealth()
}

// The test follows "Upgrading" in docs/reference/cluster.md.
func TestAClusterIsUpgraded(t *testing.T) {
	c := newCluster(t)
	c.exits(0, c.as(c.released, "ci"), "muster", "run", c.released.File(heldPlan), "--id", "held", "--detach")

	for _, name := range append([]string{"coordinator", "dashboard"}, workers...) {
		c.stop(c.old[name], syscall.SIGTERM)
	}
	pause := time.After(3 * time.Second) // long enough to count as an outage
	c.publish("ci", "muster.cmd.run.start", fmt.Sprintf(`{"id": "queued", "plan": %q}`, quickPlan))
	c.publish("operator", "muster.cmd.run.cancel", `{"run": "held"}`)
	c.moveOn()
	c.cli("admin", "backup", "account", "--force", "--no-consumers", c.path("backup"))
	c.rewriteAndReload()
	<-pause
	services := []*labtest.Process{c.start("coordinator"), c.start("dashboard")}
	for _, name := range workers {
		services = append(services, c.start(name))
	}

	c.letFinish(c.as(c.current, "viewer"))
	c.exits(3, c.as(c.released, "viewer"), "muster", "watch", "job")
	c.exits(0, c.as(c.current, "operator"), "muster", "doctor")
	assert.Contains(t, c.verdict("queued"), "succeeded")
	assert.Contains(t, c.verdict("held"), "cancelled")
	assert.Regexp(t, `cancel +held +done`, c.exits(0, c.as(c.current, "operator"), "muster", "history"))
	assert.Contains(t, c.cli("viewer", "sub", "--all", "--raw", "--count=1", "--wait=1m", "muster.run.job.extended"),
		"deadlines move", "the upgrade costs no target any of its timeout")

	heard := c.startNotifier()
	c.exits(0, c.current, "muster", "user", "add", "alice", "--role", "operator", "--cluster", c.nats.Dir)
	c.nats.Reload()
	c.checkTakeover(c.current.With(c.nats.As("alice")...), "alice")
	c.await("the webhook hears of the retry", func() bool {
		_, ok := heard.Load("muster.run.finished again")
		return ok
	})
	c.checkDashboard()
	c.checkReleasedCommands()
	c.checkReleasedBusManual()
	for _, service := range services {
		assert.NotContains(t, service.Output(), "Permissions Violation")
	}
}

// The released manual has the workers replaced while the old coordinator still leads. A package's upgrade may do the same.
func TestTheWorkersMayBeReplacedBeforeTheCoordinator(t *testing.T) {
	c := newCluster(t)
	c.rewriteAndReload()
	for _, name := range workers {
		c.stop(c.old[name], syscall.SIGTERM)
	}
	c.moveOn()
	for _, name := range workers {
		c.start(name).Await(t, `"active"`)
	}
	// The new bridge sends a note about the job that is still running, and the old coordinator ignores it.
	c.cli("viewer", "sub", "--all", "--count=1", "--wait=3m", api.EventSubject("minion", api.WhatRemember, "slow.lab"))
	c.start("coordinator").Await(t, `"standing by"`)
	c.stop(c.old["coordinator"], syscall.SIGTERM)

	operator := c.as(c.current, "operator")
	c.letFinish(operator)
	c.exits(3, operator, "muster", "watch", "job")
	c.checkTakeover(operator, "operator")
}

// startNotifier returns what the notifier's webhook hears. The keys are "TYPE RUN".
func (c *cluster) startNotifier() *sync.Map {
	var heard sync.Map
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var event struct{ Type, Subject string }
		if json.NewDecoder(r.Body).Decode(&event) == nil {
			heard.Store(event.Type+" "+event.Subject, true)
		}
	}))
	c.t.Cleanup(webhook.Close)
	c.current.With(c.nats.As("notifier")...).With("MUSTER_NOTIFY_URL="+webhook.URL).
		Start("muster-notifier").Await(c.t, `"active"`)
	return &heard
}

// checkReleasedCommands uses the released `muster` on the upgraded cluster.
func (c *cluster) checkReleasedCommands() {
	require.NoError(c.t, os.WriteFile(c.path("motd.txt"), []byte("Welcome back\n"), 0o600))
	require.NoError(c.t, os.WriteFile(c.path("file.yaml"), []byte(`
targets: {all: [slow.lab]}
stages: [{name: s, action: salt.state, targets: all, with: {states: [motd], pillar: {motd: {file: motd.txt}}}}]`), 0o600))
	for _, user := range []string{"operator", "ci"} {
		sh := c.as(c.released, user)
		for _, args := range [][]string{
			{"runs"}, {"status", "job"}, {"why", "job"}, {"hosts"}, {"doctor"}, {"run", sh.File(quickPlan)},
			{"run", sh.File(heldPlan), "--id", user, "--detach"}, {"cancel", user}, {"retry", user, "--detach"},
			{"run", c.path("file.yaml")},
		} {
			c.exits(0, sh, "muster", args...)
		}
	}
}

// checkReleasedBusManual does what the released docs/reference/bus.md shows, with that page's subjects and bodies.
func (c *cluster) checkReleasedBusManual() {
	t := c.t
	var started struct{ Run string }
	require.NoError(t, json.Unmarshal([]byte(c.request("ci", "muster.api.run.start", quickPlan)), &started))
	assert.Contains(t, c.verdict(started.Run), "succeeded")
	for subject, want := range map[string]string{
		"run.get": `"degraded"`, "run.why": `"causes"`, "run.targets": "broken.lab",
	} {
		assert.Contains(t, c.request("viewer", "muster.api."+subject, `{"run": "job"}`), want)
	}
	assert.Contains(t, c.request("viewer", "muster.api.run.list", "{}"), `"job"`)
	assert.Contains(t, c.request("viewer", "muster.api.hosts.get", "{}"), "kvm1.lab")

	for _, user := range []string{"operator", "ci"} {
		text := heldPlan + "\n# " + user
		id, name := "ref-"+user, fmt.Sprintf("sha256-%x", sha256.Sum256([]byte(text)))
		c.cli(user, "object", "put", "MUSTER_BLOBS", c.current.File(text), "--name", name)
		c.publish(user, "muster.cmd.run.start", fmt.Sprintf(`{"id": %q, "plan_ref": %q}`, id, name))
		c.publish(user, "muster.cmd.run.cancel", fmt.Sprintf(`{"run": %q}`, id))
		assert.Contains(t, c.verdict(id), "cancelled")
	}
	context := filepath.Join(c.nats.Dir, "contexts", "viewer.json")
	assert.Contains(t, c.exits(0, c.current, "nats", "--context", context,
		"sub", "--stream", "MUSTER_LOG", "--all", "--raw", "--count=1", "--wait=1m", "muster.run.job.>"), `"kind":"started"`)
}
