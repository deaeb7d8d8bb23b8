package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/sshtest"
)

func TestAHostWhoseUpgradeFailsStaysOutOfTheBalancer(t *testing.T) {
	t.Parallel()
	c := newUser(t).exits(1, "rehearse", "../../../examples/patch-ssh/plan.yaml", "--fail", "web05:upgrade", "--json")
	results := c.results()
	assert.Equal(t, "failed command_failed", results["upgrade web05.dc1.example"])
	assert.Equal(t, "skipped lost_earlier", results["undrain web05.dc1.example"])
	assert.Equal(t, "skipped no_slot", results["roll web06.dc1.example"])
	assert.Equal(t, "succeeded", results["reboot web12.dc1.example"])
}

func TestOfAScriptsFileOnlyThePasswordsAreMasked(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.env["MUSTER_SSH_CONFIG"] = sshtest.Start(t).Config
	plan := u.file(`
targets: {all: [web1]}
stages:
  - {name: first, action: ssh.run, targets: all, with: {script: {file: first.sh}}}
  - {name: second, action: ssh.run, targets: all, when: "${{ stages.first.outputs.again }}", with: {command: [id]}}`)
	const script = "password=hunter22\necho \"it is $password\"\n" +
		"cat >$MUSTER_OUTPUT <<END\nagain=true\nhostname=h\nEND\nhostname\ntrue\n"
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(plan), "first.sh"), []byte(script), 0o600))
	c := u.exits(0, "run", plan, "--id", "r", "--json")
	assert.Equal(t, "succeeded", c.results()["second web1"])
	assert.Regexp(t, `"hostname": ?"h"`, c.out.String())
	assert.Contains(t, u.exits(0, "logs", "r", "web1").out.String(), "it is ***")
}

func TestTheSummaryNamesACommandThatCancelNowHasEnded(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.env["MUSTER_SSH_CONFIG"] = sshtest.Start(t).Config
	run := u.begin("run", "--id", "r", u.file(`
targets: {all: [web1]}
stages: [{name: long, action: ssh.run, targets: all, with: {command: [sleep, "600"]}}]`))
	run.says("the command is running")
	u.exits(0, "cancel", "r", "--now")
	run.exits(1)
	assert.Regexp(t, `Stopped partway:\n +web1 in long: .*ended the command's process group`, run.out.String())
}
