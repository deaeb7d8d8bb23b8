package cli_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

// blockPlan takes a and then b through a block. Host a stays in the stage "healthy" until its door opens.
func (u *user) blockPlan(a *door) string {
	return u.file(fmt.Sprintf(`
targets:
  all:
    - {name: a, address: 127.0.0.1, with: {healthy: {port: %[1]s}}}
    - {name: b, address: 127.0.0.1}
stages:
  - name: roll
    targets: all
    max_unavailable: 1
    stages:
      - {name: drain, action: port.wait, with: {port: %[2]s}}
      - {name: healthy, action: port.wait, with: {port: %[2]s, search_regex: hello}, timeout: 1h}
    always:
      - {name: tidy, action: port.wait, with: {port: %[2]s}}`, a.port, newDoor(u.t, true).port))
}

const aIsDrained = "roll/drain    a succeeded"

// onEachCoordinator runs a test with a server, with `muster up`, and with a run that another command drives.
func onEachCoordinator(t *testing.T, test func(t *testing.T, u *user)) {
	for name, prepare := range map[string]func(*user){
		"server": (*user).serve, "up": func(u *user) { u.up() }, "embedded": func(*user) {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			prepare(u)
			test(t, u)
		})
	}
}

func TestAPauseLetsATargetFinishItsBlockAndOnlyResumeEndsIt(t *testing.T) {
	t.Parallel()
	onEachCoordinator(t, func(t *testing.T, u *user) {
		a := newDoor(t, false)
		line := []string{"run", u.blockPlan(a), "--id", "job"}
		run := u.begin(line...).says(aIsDrained)
		paused := u.exits(0, "pause", "job").out.String()
		for _, text := range []string{paused, u.exits(0, "why", "job").out.String()} {
			for _, want := range []string{
				"Run job: paused", "Stage roll has 1 inside and 1 waiting:", "Inside: a (healthy)", "Slots, 1 of 1 held: a",
				"The next target enters when the run is resumed.", "muster resume job",
			} {
				assert.Contains(t, text, want)
			}
		}
		assert.Regexp(t, `job +- +paused`, u.exits(0, "runs").out.String())
		a.open.Store(true)
		run.says("paused: no more targets start").says("a left the block")
		again := u.begin(line...).says("Run job is paused").says("To end the pause: muster resume job")
		status := u.exits(0, "status", "job", "--json")
		assert.True(t, decode[api.Report](status).Paused)
		assert.Equal(t, "pending", status.results()["roll b"])

		u.exits(0, "resume", "job")
		run.exits(0).says("resumed")
		again.exits(0)
		u.exits(2, "pause", "job").says("nothing to pause")
	})
}

func TestCancelWaitsForTheBlockAndCancelNowDoesNot(t *testing.T) {
	t.Parallel()
	onEachCoordinator(t, func(t *testing.T, u *user) {
		run := u.begin("run", u.blockPlan(newDoor(t, false)), "--id", "job").says(aIsDrained)
		cancel := u.begin("cancel", "job").says("finished their block: a (roll/healthy)").says("muster cancel job --now")
		run.says("waiting for 1 target to finish the block")
		u.exits(2, "pause", "job").says("is stopping")
		results := u.exits(0, "cancel", "job", "--now", "--json").results()
		assert.Equal(t, "skipped run_stopped", results["healthy a"])
		assert.Equal(t, "succeeded", results["tidy a"])
		assert.Equal(t, "skipped run_stopped", results["drain b"])
		for _, c := range []*command{cancel.exits(0), run.exits(1)} {
			assert.Regexp(t,
				`^1 target left out of service:\n  a in roll/healthy: run_stopped.*\n.*\n  muster retry job --limit a\n`,
				c.out.String())
			assert.NotContains(t, c.err.String(), " b ")
		}
	})
}

func TestTheCommandInASummaryBringsBackOnlyWhatACancelLeftDown(t *testing.T) {
	t.Parallel()
	u, a := newUser(t), newDoor(t, false)
	u.begin("run", u.blockPlan(a), "--id", "job").says(aIsDrained).stop(130)
	u.exits(0, "cancel", "job", "--now", "--json")
	a.open.Store(true)
	retry := u.begin("retry", "job", "--limit", "a", "--json")
	<-retry.done
	assert.Equal(t, "succeeded", retry.results()["roll a"])
	assert.NotContains(t, retry.err.String(), "b entered")
	assert.Contains(t, u.exits(0, "status", "job").out.String(), "The run has been retried since")
}

func TestAnInterruptedRunIsPausedBeforeAnotherTargetEnters(t *testing.T) {
	t.Parallel()
	u, a := newUser(t), newDoor(t, false)
	line := []string{"run", u.blockPlan(a), "--id", "job"}
	run := u.begin(line...).says(aIsDrained)
	run.stop(130)
	run.says("inside a block, and may be out of service: a (roll/healthy). They stay so until `muster resume job`.")
	a.open.Store(true)
	assert.Contains(t, u.exits(0, "pause", "job").out.String(), "Run job: interrupted and paused")
	assert.Contains(t, u.exits(0, "runs").out.String(), "interrupted (paused)")

	again := u.begin(line...).says("Run job is paused").says("a left the block")
	again.stop(130)
	assert.NotContains(t, again.err.String(), "inside a block")
	assert.Equal(t, "pending", u.exits(0, "status", "job", "--json").results()["roll b"])
	assert.Equal(t, "succeeded", u.exits(0, "resume", "job", "--json").results()["roll b"])
}

func TestCancellingAnInterruptedRunFinishesTheTargetsInside(t *testing.T) {
	t.Parallel()
	u, a := newUser(t), newDoor(t, false)
	u.begin("run", u.blockPlan(a), "--id", "job").says(aIsDrained).stop(130)
	a.open.Store(true)
	u.up() // the block only waits, so it cannot collide with the runs of `muster up`
	cancel := u.exits(0, "cancel", "job", "--json")
	require.Equal(t, api.Cancelled, decode[api.Report](cancel).Status)
	assert.Equal(t, "succeeded", cancel.results()["roll a"])
	assert.Equal(t, "skipped run_stopped", cancel.results()["roll b"])
}

func TestAStoppingRunBeginsNoChangeBesideUp(t *testing.T) {
	t.Parallel()
	const refusal = "its stage vms could change a target at the same time"
	u := newUser(t)
	u.loseHypervisors()
	plan := u.file(`
targets: {guests: [{name: vm1, parent: kvm01}]}
stages:
  - name: roll
    targets: guests
    stages:
      - {name: told, action: event.wait, with: {event: go}}
      - {name: vms, action: vm.present, with: {memory: 1GiB}}`)
	run := u.begin("run", plan, "--id", "job").says("vm1 entered")
	u.exits(0, "cancel", "job", "--detach")
	run.stop(130)
	u.up()
	u.exits(2, "resume", "job").says(refusal)
	u.exits(2, "cancel", "job").says(refusal)
	assert.Equal(t, "skipped run_stopped", u.exits(0, "cancel", "job", "--now", "--json").results()["vms vm1"])
}
