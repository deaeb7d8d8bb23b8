package cli_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func (u *user) approvalPlan(approval string) string {
	return u.file(fmt.Sprintf(`
targets: {all: [{name: a, address: 127.0.0.1}, {name: b, address: 127.0.0.1}]}
stages:
  - name: roll
    targets: all
    serial: 1
    approval: %s
    stages:
      - {name: healthy, action: port.wait, with: {port: %s}}`, approval, newDoor(u.t, true).port))
}

const approveTheJob = "muster approve job roll --request 1"

func TestEveryViewOfAWaitingRunShowsTheCommandThatApproves(t *testing.T) {
	t.Parallel()
	onEachCoordinator(t, func(t *testing.T, u *user) {
		run := u.begin("run", u.approvalPlan("batches"), "--id", "job").
			says("waiting for approval of batch 2 of 2, with 1 target").says(approveTheJob)
		for _, line := range [][]string{{"status", "job"}, {"why", "job"}, {"runs"}} {
			text := u.exits(0, line...).out.String()
			assert.Contains(t, text, "waiting for approval")
			assert.Contains(t, text, approveTheJob)
		}
		u.exits(2, "approve", "job", "--request", "2").says("request 2 of run job is not open")
		u.exits(0, "approve", "job", "roll", "--reason", "a is healthy")
		run.exits(0).says("(a is healthy)")
		u.exits(2, "approve", "job").says("nothing to approve")
	})
}

func TestAnInterruptedRunKeepsItsRequest(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.begin("run", u.approvalPlan("start"), "--id", "job").says(approveTheJob).stop(130)
	u.exits(2, "approve", "job").says("muster resume job")
	resume := u.begin("resume", "job").says(approveTheJob)
	u.exits(0, "approve", "job", "roll", "--request", "1")
	resume.exits(0)
}

func TestOnlyARealRunWaitsForApproval(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.approvalPlan("{at: [start, batches], not_by_starter: true}")
	u.exits(2, "run", plan, "--id", "job").says("nobody could approve it")
	assert.Contains(t, u.exits(0, "runs").out.String(), "There are no runs yet.")
	assert.Contains(t, u.exits(0, "validate", plan).out.String(), "Waits for approval:\n  roll: before it starts, and before")
	for _, line := range [][]string{{"run", plan, "--check"}, {"rehearse", plan}} {
		assert.Contains(t, u.exits(0, line...).out.String(),
			"A real run would wait for approval:\n  roll: before it starts, and before batch 2 of 2\n")
	}
}
