package cli_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/pkg/api"
)

// why returns the first lines of `muster why` as one, once its first cause has that many targets and says something.
func (u *user) why(id string, targets int, says string) (top string, why api.Why) {
	u.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		why = decode[api.Why](u.exits(0, "why", id, "--json"))
		if len(why.Causes) > 0 && why.Causes[0].Targets.Count == targets && strings.Contains(why.Causes[0].Message, says) {
			break
		}
		require.True(u.t, time.Now().Before(deadline), "%+v", why)
	}
	text := u.exits(0, "why", id).out.String()
	u.t.Log("\n" + text)
	for line := range strings.Lines(text) {
		if !strings.Contains(line, "nats pub") { // a command is not wrapped, so that it can be pasted
			assert.LessOrEqual(u.t, len(line), 80, line)
		}
	}
	return strings.Join(strings.Fields(strings.Split(text, "\n\n")[1]), " "), why
}

// serve starts `muster up`, and makes the user its client.
func (u *user) serve() {
	u.begin("up", "--listen", "127.0.0.1:0", "--http", "off").says("muster is up")
	u.env["NATS_URL"] = u.address()
}

const machinesPlan = `
targets: {metal: ["cmp[01:40]"]}
stages:
  - {name: ready, action: maas.wait, targets: metal, max_fail_percentage: 10}
  - {name: deploy, action: maas.deploy, targets: metal}`

func TestWhyMakesOneCauseOfADeadHypervisorAndItsVMs(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.file(`
targets:
  metal:
    - {name: kvm01, with: {up: {port: ` + newDoor(t, true).port + `}}}
    - {name: kvm02, with: {up: {port: ` + newDoor(t, false).port + `}}}
  guests: [{name: "vm[1:5]", parent: kvm02}, {name: vm6, parent: kvm01}]
stages:
  - {name: up, action: port.wait, targets: metal, with: {host: 127.0.0.1, search_regex: hello}, timeout: 1h}
  - {name: vms, action: event.wait, targets: guests, with: {event: booted}}`)
	u.begin("run", plan, "--id", "slow").says("kvm01 succeeded")
	top, why := u.why("slow", 1, "nothing matches")
	assert.Regexp(t, `^kvm02, waiting in up: .* Held up behind it: vm1, vm2, vm3, vm4, vm5$`, top)
	assert.Equal(t, `eval "$(muster env slow)" && nats pub -J muster.event.custom.booted.vm6 '{"run": "slow"}'`,
		why.Causes[1].Command)

	u.exits(1, "run", plan, "--id", "dead", "--set", "up.timeout=1s", "--set", "vms.max_fail_percentage=50")
	top, why = u.why("dead", 1, "after 1s")
	assert.Regexp(t,
		`^kvm02 failed in up \(timeout\): .* Lost with it: vm1, vm2, vm3, vm4 Fix .* muster retry dead --limit kvm02 `+
			`If the timeout of 1s is too short.* muster retry dead --set up.timeout=1m$`, top)
	assert.Len(t, why.Causes, 1)
}

func TestWhyMakesOneCauseOfAHypervisorThatCannotBeReached(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.env["MUSTER_LIBVIRT_URI"] = "qemu:///system?socket=" + filepath.Join("/nonexistent", "{host}")
	plan := u.file(`
targets: {guests: [{name: "vm[1:5]", parent: kvm02}]}
stages: [{name: vms, action: vm.present, targets: guests, with: {memory: 1GiB}}]`)
	u.begin("run", plan, "--id", "job").says("5 targets")
	top, _ := u.why("job", 5, "kvm02")
	assert.Regexp(t, `^kvm02, in vms \(unreachable\): .* Waiting: vm1, vm2, vm3, vm4, vm5 .* muster doctor$`, top)
}

func TestWhyAndDoctorNameAWrongMAASKey(t *testing.T) {
	t.Parallel()
	maas, err := maassim.New(maassim.Config{Clock: clockwork.NewRealClock()})
	require.NoError(t, err)
	t.Cleanup(maas.Close)
	u := newUser(t)
	u.env["MUSTER_MAAS_URL"], u.env["MUSTER_MAAS_API_KEY"] = maas.URL, maas.APIKey
	assert.Regexp(t, `(?s)^ok +maas-watcher: .*Not configured: .*salt-bridge`, u.exits(0, "doctor").out.String())

	u.env["MUSTER_MAAS_API_KEY"] = "a:b:hunter2"
	findings := u.exits(1, "doctor").out.String()
	assert.Regexp(t, `(?s)^FAIL +maas-watcher: .*key`, findings)
	u.begin("run", u.file(machinesPlan), "--id", "job").says("40 targets")
	top, why := u.why("job", 40, "key")
	assert.Regexp(t, `^maas-watcher, in ready \(unreachable\): .*key.* and 34 more .* muster doctor$`, top)
	assert.Len(t, why.Causes, 1)
	assert.NotContains(t, findings+top, "hunter2")
}

func TestWhyNamesAPendingKey(t *testing.T) {
	t.Parallel()
	master, err := saltsim.New(saltsim.Config{Clock: clockwork.NewRealClock(), Register: time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(master.Close)
	master.Add("ctl01")
	master.Boot("ctl02")
	u := newUser(t)
	u.env["MUSTER_SALT_URL"], u.env["MUSTER_SALT_EAUTH"] = master.URL, master.EAuth
	u.env["MUSTER_SALT_USERNAME"], u.env["MUSTER_SALT_PASSWORD"] = master.Username, master.Password
	plan := u.file("targets: {all: [ctl01, ctl02]}\nstages: [{name: keys, action: salt.registered, targets: all}]")
	u.begin("run", plan, "--id", "job").says("ctl01 succeeded")
	top, _ := u.why("job", 1, "waiting to be accepted")
	assert.Regexp(t, `^ctl02, waiting in keys: the minion's key is still waiting to be accepted`, top)
}

func TestWhyNamesAServiceThatIsNotRunningAndWhatTheGateNeeds(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.serve()
	u.exits(0, "run", u.file(machinesPlan), "--id", "job", "--detach")
	top, why := u.why("job", 40, "nobody")
	assert.Regexp(t, `^maas-watcher: nobody runs this service .* muster-maas-watcher$`, top)
	assert.Equal(t, []api.Gate{{
		Stage: "ready", Message: "opens when 36 more of the 40 unfinished have succeeded (4 of 40 targets may fail, and 0 did)",
		Budget: &api.Budget{Counts: "targets", Total: 40, Unfinished: 40, Allowed: 4},
	}, {Stage: "deploy", After: "ready", Message: "opens after the gate of ready"}}, why.Gates)

	assert.Regexp(t, `(?s)ok +coordinator.*ok +port-prober.*Not running: .*maas-watcher`, u.exits(0, "doctor").out.String())
	assert.Contains(t, u.exits(0, "__complete", "why", "").out.String(), "job\trunning\n")

	u.env["NATS_URL"] = strings.Replace(u.env["NATS_URL"], "@", "wrong@", 1)
	assert.Empty(t, decode[struct{ Absent []string }](u.exits(1, "doctor", "--json")).Absent, "it cannot know who runs")
}

func TestWhySaysThatNothingDrivesAnInterruptedRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	run := u.begin("run", u.doorPlan(newDoor(t, false), "1h"), "--id", "job").says("a succeeded")
	run.interrupt()
	run.exits(130)
	top, _ := u.why("job", 0, "nothing is driving")
	assert.Contains(t, top, "muster resume job")
}

func TestALimitFileLeavesOutWhatIsCommentedOut(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.file(machinesPlan)
	for _, names := range []string{"\uFEFFcmp01 # not cmp02\r\n# cmp03\r\n", "\xff\xfec\x00m\x00p\x000\x001\x00"} {
		assert.Contains(t, u.exits(0, "validate", plan, "--limit", "@"+u.file(names)).out.String(), "valid: 1 target.")
	}
	u.exits(2, "validate", plan, "--limit", "@"+u.file("# cmp01\n")+",!cmp02").says("holds no names")
}

func TestCompletionPrintsAScriptOrNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	assert.Contains(t, u.exits(0, "completion", "bash").out.String(), "__start_muster")
	assert.Empty(t, u.exits(2, "completion", "tcsh").says("zsh").out.String())
}
