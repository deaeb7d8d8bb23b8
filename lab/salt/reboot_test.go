package salt_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/saltlab"
)

// These tests have a master of their own, so that no plan of another test shares a master with salt.reboot.
func TestMaintenanceOnRealMinions(t *testing.T) {
	t.Parallel()
	master := saltlab.Start(t)
	s := &site{Master: master, minions: map[string]*saltlab.Minion{
		"now": master.StartHost("now"), "later": master.StartHost("later"), "app": master.StartHost("app"),
	}}
	sh := shell(t, s.URL, s.Password)
	ready := sh.Run("muster", "run", sh.File(`
targets: {all: [now, later, app]}
stages: [{name: key, action: salt.registered, targets: all, with: {accept: true}}]
`))
	require.Zero(t, ready.Code, ready.Out)
	var tests sync.WaitGroup
	tests.Go(func() {
		t.Run("reboots", func(t *testing.T) { s.reboots(t, false) })
		t.Run("reboots while muster is killed", func(t *testing.T) { s.reboots(t, true) })
		t.Run("reboot commands that do not reboot", s.idleReboots)
	})
	tests.Go(func() {
		t.Run("calls", s.calls)
		t.Run("highstates and environments", s.highstates)
	})
	tests.Wait()
}

// rebootPlan has each host write down, in the stage after its reboot, its own boot id and the one that muster reported.
const rebootPlan = `
targets:
  all: [now, {name: later, with: {reboot: {command: [shutdown, -r, +1]}}}]
stages:
  - name: roll
    targets: all
    stages:
      - {name: reboot, action: salt.reboot, retries: 1}
      - name: after
        action: salt.call
        with:
          function: cmd.run_all
          args: ['echo after $(cat /proc/sys/kernel/random/boot_id) $REPORTED >>$HOST_DIR/journal']
          kwargs: {env: {REPORTED: "${{ stages.reboot.outputs.boot_id }}"}}
`

func (s *site) reboots(t *testing.T, kill bool) {
	before := map[string]string{"now": read(s.minions["now"], "journal"), "later": read(s.minions["later"], "journal")}
	journal := func(id string) string { return strings.TrimPrefix(read(s.minions[id], "journal"), before[id]) }
	await := func(id, text string) {
		require.Eventually(t, func() bool { return strings.Contains(journal(id), text) },
			waitTimeout, 20*time.Millisecond, "waiting for %q on %s", text, id)
	}
	sh := shell(t, s.URL, s.Password)
	args := []string{"run", "--id", "roll", sh.File(rebootPlan)}
	run := sh.Start("muster", args...)
	await("now", "shutdown")
	await("later", "shutdown")
	if kill {
		run.Kill()
		run = sh.Start("muster", args...)
	}
	await("now", "after") // all this time, the other minion has answered with its old boot id
	assert.Equal(t, "shutdown -r +1\n", journal("later"))
	touch(t, s.minions["later"], "due")
	require.Zero(t, run.Wait(), run.Output())

	for id, when := range map[string]string{"now": "now", "later": "+1"} {
		boot := strings.TrimSpace(read(s.minions[id], "boot_id"))
		assert.NotContains(t, before[id], boot)
		assert.Equal(t, fmt.Sprintf("shutdown -r %s\nboot %s\nafter %[2]s %[2]s\n", when, boot), journal(id))
	}
}

func (s *site) idleReboots(t *testing.T) {
	host, sh := s.minions["now"], shell(t, s.URL, s.Password)
	before := read(host, "journal")
	result := func(bootID string, command ...string) (answer salt.Return) {
		jid := salt.JobID(time.Now())
		call, err := salt.NewCall(salt.RebootFunction, nil, salt.Reboot(bootID, command))
		require.NoError(t, err)
		_, err = s.Client.Start(t.Context(), jid, call, "now")
		require.NoError(t, err)
		require.Eventually(t, func() (returned bool) {
			job, _ := s.Client.Job(t.Context(), jid) // after an error, ask again
			answer, returned = job.Returns["now"]
			return returned
		}, waitTimeout, time.Second)
		return answer
	}

	t.Log("a job from an earlier boot does nothing")
	firstBoot := strings.Fields(before)[1]
	assert.Zero(t, result(firstBoot, "shutdown", "-r", "now").Code)

	t.Log("a command that a shutdown kills is told from one that fails")
	assert.True(t, result(strings.TrimSpace(read(host, "boot_id")), "sh", "-c", "kill $$").WasKilled())
	report, _ := sh.Report("run", "--id", "typo", sh.File(`
targets: {all: [now]}
stages: [{name: reboot, action: salt.reboot, targets: all, with: {command: [shutdown, -r, "never; $(true)"]}}]
`))
	row := musterlab.Rows(report)["reboot now"]
	assert.Equal(t, "failed reboot_failed", verdict(row))
	assert.Contains(t, row.Message, "the reboot command returned code 1")
	assert.Contains(t, sh.Run("muster", "logs", "typo", "now").Out, "Failed to parse time specification")
	assert.Equal(t, before+"shutdown -r never; $(true)\n", read(host, "journal"))
}
