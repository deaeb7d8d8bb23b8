package cli_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	examplePatch   = "../../../examples/patch.yaml"
	exampleRebuild = "../../../examples/rebuild.yaml"
)

func TestValidateShowsABlockAndWarnsOfStagesThatShouldBeOne(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	valid := u.exits(0, "validate", examplePatch)
	assert.Regexp(t, `\nroll +\(block\) +12 .*\n  drain +salt.state`, valid.out.String())
	assert.Contains(t, valid.out.String(), "at most 1 per rack at once")
	assert.Empty(t, valid.err.String())

	plan := u.file(`
targets: {all: [a, b]}
stages:
  - {name: drain, action: salt.state, targets: all, with: {states: x}, serial: 1}
  - {name: patch, action: salt.state, targets: all, with: {states: y}, serial: 1}`)
	for _, verb := range []string{"validate", "rehearse"} {
		u.exits(0, verb, plan).says("warning: " + plan + ":5: stages drain and patch have the same serial")
	}
}

func TestAFailureInABlockIsReportedOnce(t *testing.T) {
	u := newUser(t)
	junit, markdown := u.file(""), u.file("")
	c := u.exits(3, "rehearse", examplePatch, "--fail", "web05:healthy", "--junit", junit, "--markdown", markdown)
	for _, text := range []string{c.out.String(), read(t, markdown)} {
		assert.Equal(t, 1, strings.Count(text, "web05"), text)
		assert.Regexp(t, `web05.dc1.example in roll/healthy: timeout.*\n +it was rolled back`, text)
		assert.Regexp(t, `Stage roll took \w+, with at most 2 targets inside at once`, text)
		assert.Contains(t, text, "rack r1, rack r2, rack r3: at most 1 each, where max_unavailable allows 1")
		assert.NotContains(t, text, "out of service")
	}
	assert.Regexp(t, `<testsuites .* tests="13" failures="1" errors="0" skipped="0"`, read(t, junit))
	c.says("web05.dc1.example left the block, rolled back")
	assert.Equal(t, 1, strings.Count(c.err.String(), "failed"))
	assert.NotContains(t, c.err.String(), api.ReasonNotNeeded)
}

func TestAHeldRackFailsTheRunAndItsHolderIsListedFirst(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	junit, plan := u.file(""), u.file(fmt.Sprintf(`
targets:
  all:
    - {name: a1, address: 127.0.0.1, labels: {rack: a}, with: {healthy: {port: %s}}}
    - {name: a2, address: 127.0.0.1, labels: {rack: a}}
    - {name: b1, address: 127.0.0.1, labels: {rack: b}}
stages:
  - name: roll
    targets: all
    max_unavailable: {per: rack, max: 1}
    stages: [{name: healthy, action: port.wait, with: {port: %s, search_regex: hello}, timeout: 2s}]`,
		newDoor(t, false).port, newDoor(t, true).port))
	run := u.exits(1, "run", plan, "--id", "job", "--junit", junit).says("skipping the targets that can get no slot")
	assert.Regexp(t, `^1 target left out of service:\n  a1 in roll/healthy: timeout.*\n.*\n  muster retry job\n`,
		run.out.String())
	assert.Contains(t, run.out.String(), "Got no slot:\n  a2 in roll\n    max_unavailable allows 1 in rack a, and a1 is down")
	assert.NotContains(t, run.out.String(), "Failed:")
	assert.Regexp(t, `name="verdict".*\n *<failure message="stage roll: a2 got no slot`, read(t, junit))
	assert.Contains(t, read(t, junit), `<failure message="left out of service: healthy: timeout`)
	why := u.exits(0, "why", "job").out.String()
	for _, want := range []string{
		"Out of service: a1", "a1 failed in roll/healthy", "a2 got no slot in roll", "Slots in rack a, 1 of 1 held: a1 (down)",
	} {
		assert.Contains(t, why, want)
	}
	assert.Contains(t, u.exits(0, "runs").out.String(), "1 of 3, 1 out of service")
}

func TestEveryTargetThatIsOutOfServiceIsListed(t *testing.T) {
	u := newUser(t)
	args := []string{"rehearse", u.file(`
targets: {all: ["h[01:61]"]}
stages: [{name: roll, targets: all, stages: [{name: up, action: port.wait, with: {port: 22}, timeout: 10s}]}]`)}
	for i := 1; i <= 60; i++ {
		args = append(args, fmt.Sprintf("--fail=h%02d", i))
	}
	assert.Equal(t, 60, strings.Count(u.exits(3, args...).out.String(), " in roll/up: timeout"))
}

func TestARehearsalSkipsTheWaitsForTheClock(t *testing.T) {
	u := newUser(t)
	c := u.exits(0, "rehearse", "--json", u.file(`
targets: {all: [a, b, c]}
stages:
  - name: roll
    targets: all
    serial: 1
    soak: 240h
    only_during: [{days: [sat], from: "22:00", until: "23:00", zone: UTC}]
    stages: [{name: patch, action: salt.state, with: {states: x}}]`))
	roll := decode[api.Report](c).Stages[0]
	for _, target := range roll.Targets {
		assert.Equal(t, "Sat 22", target.Started.UTC().Format("Mon 15"), target.Name)
	}
	assert.InDelta(t, 28*24*time.Hour, roll.Rollout.Finished.Sub(roll.Rollout.Started), float64(time.Hour))
}

func TestAFaultStrikesOnlyItsOwnInnerStage(t *testing.T) {
	u := newUser(t)
	plan := u.file(`
targets: {metal: [m1, m2], guests: [{name: "vm[1:2]", parent: kvm1}]}
stages:
  - name: machines
    targets: metal
    stages:
      - {name: drain, action: salt.state, with: {states: drain}}
      - {name: release, action: maas.release}
      - {name: ready, action: maas.wait}
      - {name: deploy, action: maas.deploy}
      - {name: minion, action: salt.registered}
    rollback: [{name: rerelease, action: maas.release}, {name: redeploy, action: maas.deploy}]
    always: [{name: tidy, action: event.wait, with: {event: tidy}, timeout: 1m}]
  - name: vms
    targets: guests
    stages:
      - {name: up, action: port.wait, with: {port: 22}}
      - {name: remove, action: vm.absent}
      - {name: create, action: vm.present, with: {memory: 1GiB}}
      - {name: ssh, action: port.wait, with: {port: 22}}`)
	for _, c := range []struct{ target, block, stages string }{
		{"m1", "machines", "release"}, {"m1", "machines", "ready"}, {"m1", "machines", "deploy"}, {"m1", "machines", "tidy"},
		{"m1", "machines", "minion redeploy"}, {"vm1", "vms", "remove"}, {"vm1", "vms", "create"},
	} {
		args, want := []string{"rehearse", plan, "--json"}, []string{c.block + " " + c.target}
		for stage := range strings.FieldsSeq(c.stages) {
			args, want = append(args, "--fail", c.target+":"+stage), append(want, stage+" "+c.target)
		}
		assert.ElementsMatch(t, want, slices.Collect(maps.Keys(failures(u.exits(3, args...)))))
	}
	u.exits(2, "rehearse", plan, "--fail", "m1:machines").says("machines is a block; name one of its stages, such as m1:drain")
	u.exits(0, "rehearse", plan, "--fail", "m1:redeploy").says("runs only after a failure")
}

func TestAHostIsInServiceIfOnlyARollbackWouldBuildIt(t *testing.T) {
	u := newUser(t)
	for _, rollback := range []string{
		"{name: create, action: vm.present, with: {memory: 1GiB}}",
		"{name: remove, action: vm.absent}, {name: create, action: vm.present, with: {memory: 1GiB}}",
		"{name: deploy, action: maas.deploy}",
		"{name: release, action: maas.release}, {name: deploy, action: maas.deploy}",
	} {
		c := u.exits(3, "rehearse", "--fail", "h1:patch", u.file(`
targets: {all: [{name: "h[1:2]", parent: kvm1}]}
stages:
  - name: roll
    targets: all
    stages: [{name: up, action: port.wait, with: {port: 22}}, {name: patch, action: salt.state, with: {states: x}}]
    rollback: [`+rollback+`]`))
		c.says("h1 left the block, rolled back").says("h2 left the block: succeeded")
	}
}

func TestTheRebuildExampleTakesItsMadeUpMachinesOneAtATime(t *testing.T) {
	summary := newUser(t).exits(0, "rehearse", exampleRebuild).out.String()
	assert.Regexp(t, `rebuild +\(block\) +succeeded +3 +3 `, summary)
	assert.Contains(t, summary, "with at most 1 target inside at once")
}
