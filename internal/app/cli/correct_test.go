package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/pkg/api"
)

// onEachServer runs a test with embedded runs, and again with `muster up` and the user ci.
func onEachServer(t *testing.T, test func(*testing.T, *user)) {
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		test(t, newUser(t))
	})
	t.Run("up", func(t *testing.T) {
		t.Parallel()
		u := newUser(t)
		u.begin("up", "--listen", "127.0.0.1:0").says("muster is up")
		u.env["NATS_URL"] = u.address("--user", "ci")
		test(t, u)
	})
}

func TestARetryCorrectsThePlanAndKeepsTheEarlierOptions(t *testing.T) {
	t.Parallel()
	onEachServer(t, func(t *testing.T, u *user) {
		open, closed := newDoor(t, true).port, newDoor(t, false).port
		dir := t.TempDir()
		write := func(name, text string) string {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
			return filepath.Join(dir, name)
		}
		write("hosts", "a\nb")
		text := `
targets: {all: {inventory: "${{ vars.inventory }}"}}
stages:
  - {name: one, action: port.wait, targets: all, with: {host: 127.0.0.1, port: ` + open + `}}
  - {name: two, action: port.wait, targets: all, with: {host: 127.0.0.1, port: "${{ vars.port }}", search_regex: helo}}`
		first := decode[api.Report](u.exits(1, "run", write("plan.yaml", text), "--id", "job", "--json",
			"--vars", u.file("inventory: hosts"), "--var", "port="+closed, "--set", "two.timeout=200ms"))
		assert.Contains(t, u.exits(0, "why", "job").out.String(), "muster retry job --set two.timeout=1m")

		require.NoError(t, os.Remove(filepath.Join(dir, "hosts"))) // without --plan, no file is read again
		u.exits(2, "retry", "job", "--var", "prot=1").says("does not use the variable prot")
		u.exits(2, "retry", "job", "--var", "inventory=other").says("muster retry --plan")
		u.exits(1, "retry", "job", "--var",
			"port="+open).says("apply: --set two.timeout=200ms, --vars plan.yaml (as it was then).")

		write("hosts", "a\nb\nc")
		corrected := write("plan.yaml",
			strings.NewReplacer("helo", "hello", "port: "+open, "sleep: 2s, port: "+open).Replace(text))
		args := []string{"retry", "job", "--plan", corrected, "--id", "fixed", "--json", "--set", "two.timeout=1m"}
		c := u.exits(0, args...).says("stage one now has other parameters, but is not repeated for a, b. " +
			"To redo that work, repeat this command with --from one --limit a,b")
		assert.Equal(t, first.Stages[0].Targets, decode[api.Report](c).Stages[0].Targets[:2])
		assert.Equal(t, "succeeded", c.results()["two c"])

		assert.True(t, decode[api.Report](u.exits(0, args...)).Repeated)
		assert.Contains(t, u.exits(0, "retry", "job", "--plan", corrected).says("it was not kept").out.String(),
			"Nothing to retry")
		more := write("more.yaml", read(t, corrected)+"\n  - {name: three, action: event.wait, targets: all, with: {event: e}}")
		live := u.begin("retry", "job", "--plan", more, "--id", "more").says("Run more")
		u.begin("retry", "job", "--plan", more).says("Joining that run")
		u.exits(2, "retry", "job", "--set", "three.timeout=1s").says("run more has not ended")
		u.exits(0, "cancel", "more")
		live.exits(1)
		assert.Len(t, u.runs(), 4)
	})
}

// newMAAS gives the user a simulated MAAS with machines in the pool lab.
func (u *user) newMAAS(status maas.Status, names ...string) *maassim.MAAS {
	sim, err := maassim.New(maassim.Config{Deploy: 50 * time.Millisecond, Series: []string{"noble"}})
	require.NoError(u.t, err)
	u.t.Cleanup(sim.Close)
	for _, name := range names {
		require.NoError(u.t, sim.Add(maassim.Machine{Name: name, Status: status, Pool: "lab"}))
	}
	u.env["MUSTER_MAAS_URL"], u.env["MUSTER_MAAS_API_KEY"], u.env["MUSTER_MAAS_EVENTS_INTERVAL"] = sim.URL, sim.APIKey, "100ms"
	return sim
}

func TestACorrectionCanAddAWorkerAndAFileButNoSource(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	sim := u.newMAAS(maas.Ready, "a", "b")
	const head = "targets: {all: [a], more: [b]}\nstages:\n"
	u.exits(1, "run", u.file(head+"  - {name: s, action: event.wait, targets: all, with: {event: e}, timeout: 1ms}"),
		"--id", "job")

	userData := u.file("#cloud-config")
	deploy := head + "  - {name: d, action: maas.deploy, targets: all,\n" +
		"     with: {distro_series: nobel, user_data: {file: " + userData + "}}}"
	u.exits(1, "retry", "job", "--plan", u.file(deploy))
	u.exits(0, "retry", "job", "--set", "d.with.distro_series=noble")
	assert.Equal(t, "#cloud-config", sim.UserData("a"))

	require.NoError(t, os.WriteFile(userData, []byte("#!/bin/sh"), 0o600))
	u.exits(2, "retry", "job", "--plan", u.file(strings.Replace(deploy, "[b]", "{maas: {pool: lab}}", 1))).
		says("cannot add or change the maas source of group more")
	c := u.exits(0, "retry", "job", "--plan", u.file(strings.Replace(deploy, "targets: all", "targets: [all, more]", 1)))
	c.says("stage d now has other parameters, but is not repeated for a")
	assert.Equal(t, []string{"#cloud-config", "#!/bin/sh"}, []string{sim.UserData("a"), sim.UserData("b")})
}
