package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

const usingUp = "Using the `muster up` that serves"

// up starts `muster up`, and leaves the user without its address.
func (u *user) up() *command {
	return u.begin("up", "--listen", "127.0.0.1:0", "--http", "off").says("In another terminal")
}

func (c *command) stop(code int) {
	c.interrupt()
	c.exits(code)
}

// loseHypervisors points libvirt at sockets that do not exist.
func (u *user) loseHypervisors() {
	u.env["MUSTER_LIBVIRT_URI"] = "qemu:///system?socket=" + filepath.Join(u.t.TempDir(), "{host}")
}

// heldPlan has a change that never ends, since its hypervisor is not there.
func (u *user) heldPlan() string {
	u.loseHypervisors()
	return u.file(`
targets: {guests: [{name: vm1, parent: kvm01}]}
stages: [{name: vms, action: vm.present, targets: guests, with: {memory: 1GiB}, timeout: 1h}]`)
}

func TestRunUsesTheUpThatServesItsDataAndTakesTurnsWithItsRuns(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.heldPlan()
	u.up()
	assert.Equal(t, "holder\n", u.exits(0, "run", plan, "--id", "holder", "--detach").says(usingUp).out.String())
	waiter := u.begin("run", plan).says(usingUp).says("run holder")
	waiter.stop(130)
	waiter.says("the run goes on")
	assert.NoDirExists(t, u.store(""))
}

func TestARunOnUpIsFollowedThroughARestartAndIsNeverRunAgainEmbedded(t *testing.T) {
	t.Parallel()
	u, b := newUser(t), newDoor(t, false)
	line := []string{"run", u.doorPlan(b, "10m"), "--id", "job", "--json"}
	up := u.up()
	run := u.begin(line...).says("a succeeded")
	up.stop(0)
	run.says("waiting for it to be started again")
	u.exits(2, line...).says("belongs to `muster up`")
	b.open.Store(true)
	up = u.up()
	run.exits(0)
	up.stop(0)
	assert.True(t, decode[api.Report](u.exits(0, line...)).Repeated)
	assert.NoDirExists(t, u.store("job"))
}

func TestAnIDNamesOneRunWhetherItIsEmbeddedOrOnUp(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.doorPlan(newDoor(t, false), "100ms")
	u.exits(3, "run", plan, "--id", "own")
	require.NoError(t, os.CopyFS(u.store("never-began"), os.DirFS(u.store("own"))))
	u.up()
	again := u.exits(3, "run", plan, "--id", "own", "--json")
	assert.True(t, decode[api.Report](again).Repeated)
	assert.NotContains(t, again.err.String(), usingUp)

	u.exits(3, "run", plan, "--id", "never-began").says(usingUp)
	assert.Equal(t, api.Degraded, u.status("never-began").Status)
	u.exits(2, "retry", "never-began", "--id", "own").says("choose another id")
	u.exits(2, "retry", "own", "--id", "never-began").says("choose another id")
	u.exits(3, "retry", "never-began").says(usingUp)
	u.exits(3, "retry", "own") // which only waits, and so needs no lock
}

func TestAnEmbeddedRunChangesNothingBesideUp(t *testing.T) {
	t.Parallel()
	const refusal = "could change a target at the same time as a run of the `muster up`"
	u := newUser(t)
	u.loseHypervisors()
	plan := u.file(`
targets: {guests: [{name: vm1, parent: kvm01}]}
stages:
  - {name: told, action: event.wait, targets: guests, with: {event: go}}
  - {name: vms, action: vm.present, targets: guests, with: {memory: 1GiB}}`)
	run := u.begin("run", plan, "--id", "own").says("1 target")
	u.exits(3, "run", u.doorPlan(newDoor(t, false), "100ms"))
	up := u.up()
	u.exits(0, "run", plan, "--check", "--detach").says("may change a target at the same time as this run: own\n")
	u.exits(2, "retry", "own").says(refusal)
	run.stop(130)
	u.exits(2, "resume", "own").says(refusal)
	u.exits(2, "run", plan, "--id", "own").says(refusal)
	u.exits(2, "retry", "own").says(refusal)
	u.exits(0, "cancel", "own")
	u.exits(2, "retry", "own", "--id", "next").says(refusal)
	assert.NoDirExists(t, u.store("next"))
	up.stop(0)
	u.begin("retry", "own").says("1 target")
}

func TestARunDoesNotGoToAnUpThatHasOtherSettingsThanTheUser(t *testing.T) {
	t.Parallel()
	u, model := newUser(t), filepath.Join(t.TempDir(), "model")
	require.NoError(t, os.CopyFS(model, os.DirFS(exampleModel)))
	vms := u.heldPlan()
	u.env["MUSTER_MODEL"] = model
	u.up()
	edit := u.file("targets: {all: [a]}\nstages: [{name: s, action: reclass.node_absent, targets: all}]")
	secret := u.file(`
targets: {all: [a]}
stages: [{name: s, action: maas.deploy, targets: all, with: {user_data: {secret: boot}}}]`)
	for _, c := range []struct{ variable, value, plan, want string }{
		{"MUSTER_LIBVIRT_URI", "qemu:///system?socket=" + t.TempDir() + "/{host}", vms, "does not have your libvirt.uri"},
		{"MUSTER_MODEL", t.TempDir(), edit, "does not have your model"},
		{"MUSTER_MAAS_URL", "http://127.0.0.1:1/MAAS", secret, "does not have your maas.url"},
		{"MUSTER_SECRETS", t.TempDir(), secret, "does not have your secrets"},
		{"MUSTER_ALLOW_ACTIONS", "port.wait", vms, "is not in allow.actions"},
	} {
		other := &user{t, map[string]string{"MUSTER_DATA": u.env["MUSTER_DATA"], c.variable: c.value}}
		other.exits(2, "run", c.plan).says(c.want)
	}
	u.exits(2, "run", edit, "--model", t.TempDir()).says("does not have your model")
	assert.Empty(t, u.runs())

	u.env["MUSTER_MAAS_URL"] = "http://127.0.0.1:1/MAAS" // which these plans do not need
	u.exits(0, "run", edit, "--model", model+"/../model/")
	unset := &user{t, map[string]string{"MUSTER_DATA": u.env["MUSTER_DATA"]}}
	assert.Equal(t, 1, strings.Count(unset.exits(0, "run", edit).err.String(), usingUp))
}
