package core_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// startPatch starts a run that takes the hosts a and b through a block, one at a time, and then through a plain stage.
func startPatch(t *testing.T, keys string) *rolloutTrial {
	tr := newRolloutTrial(t, 0)
	tr.start("patch", &core.Start{Plan: tr.parse(`
targets: {hosts: [a, b]}
stages:
  - name: roll
    targets: hosts
    max_unavailable: 1
    stages: [{name: deploy, action: maas.deploy}]
    always: [{name: tidy, action: salt.state, with: {states: x}}]
    ` + keys + `
  - {name: later, targets: hosts, action: port.wait, with: {port: 22}}
`)})
	return tr
}

// answerNext answers the only open task.
func (tr *rolloutTrial) answerNext(status api.Status, reason string) {
	tr.rest()
	require.Len(tr.t, tr.open(), 1)
	tr.answer(tr.open()[0], api.Result{Status: status, Reason: reason})
	tr.rest()
}

func TestATargetThatIsStoppedBeforeItsFirstTryStaysInService(t *testing.T) {
	tr := startPatch(t, "")
	require.True(t, tr.step(), "a enters")
	tr.write(tr.newest().Cancel(tr.now, true))
	tr.answerNext(api.Succeeded, "") // tidy
	require.True(t, tr.newest().Finished())
	require.Zero(t, tr.newest().Report().OutOfService.Count)
}

func TestARetryRunsAlwaysAgainForAMachineThatWasAlreadyDeployed(t *testing.T) {
	tr := startPatch(t, "")
	tr.answerNext(api.Ignored, api.ReasonAlreadyDeployed)
	tr.answerNext(api.Failed, "broken")
	tr.retry(tr.newest(), "", "")
	tr.rest()
	require.Equal(t, "tidy", tr.open()[0].Stage)
	tr.answerNext(api.Succeeded, "")
	require.Zero(t, tr.newest().Report().OutOfService.Count)
}

func TestATargetWhoseFailureStopsTheRunIsShownAsLostInLaterStages(t *testing.T) {
	tr := startPatch(t, "max_fail_percentage: 0")
	tr.answerNext(api.Failed, "broken")
	require.Equal(t, api.ReasonLostEarlier, tr.rows("patch")[[2]string{"later", "a"}].Reason)
}

func TestARetryDoesNotCountAnOutageTowardsTheSoak(t *testing.T) {
	tr := startPatch(t, "serial: 1\n    soak: 10m")
	tr.answerNext(api.Succeeded, "") // deploy
	tr.answerNext(api.Succeeded, "") // tidy
	tr.outage(7 * time.Minute)
	tr.write(tr.newest().Cancel(tr.now, false))
	tr.rest()
	tr.retry(tr.newest(), "", "")
	tr.rest()
	require.Equal(t, epoch.Add(17*time.Minute), tr.newest().Report().Stages[0].Rollout.NextAt)
}

func TestALostTargetKeepsItsSlotOutsideTheLimitOfARetry(t *testing.T) {
	tr := newRolloutTrial(t, 0)
	tr.start("patch", &core.Start{Plan: tr.parse(`
targets: {hosts: [a, b]}
stages:
  - {name: prepare, targets: hosts, concurrency: 1, action: salt.state, with: {states: x}}
  - {name: roll, targets: hosts, max_unavailable: 1, stages: [{name: deploy, action: maas.deploy}]}
`)})
	tr.answerNext(api.Succeeded, "") // a
	tr.write(tr.newest().Cancel(tr.now, false))
	tr.rest()
	tr.answer(tr.open()[0], api.Result{Status: api.Failed, Reason: "broken"}) // b
	tr.rest()
	tr.retry(tr.newest(), "a", "")
	tr.rest()
	require.Empty(t, tr.open())
	require.Equal(t, api.ReasonNoSlot, tr.rows(tr.newest().ID())[[2]string{"roll", "a"}].Reason)
}

func TestARolloutHasAnEndIfItsRetriedTargetsNeverEnterAgain(t *testing.T) {
	tr := startPatch(t, "")
	tr.rest()
	pause, err := tr.newest().Pause(tr.now)
	require.NoError(t, err)
	tr.write(pause)
	tr.answerNext(api.Succeeded, "") // deploy
	tr.answerNext(api.Succeeded, "") // tidy
	tr.retry(tr.newest(), "a", "roll")
	tr.write(tr.newest().Cancel(tr.now, false))
	tr.rest()
	require.Equal(t, epoch, tr.newest().Report().Stages[0].Rollout.Finished)
}

func TestTheLimitOfARetryLeavesTheRestOfARolloutForLater(t *testing.T) {
	tr := startPatch(t, "max_fail_percentage: 0")
	tr.answerNext(api.Failed, "broken")
	tr.answerNext(api.Succeeded, "") // tidy
	tr.retry(tr.newest(), "a", "")
	for range 3 {
		tr.answerNext(api.Succeeded, "")
	}
	require.True(t, tr.newest().Finished())
	for _, stage := range []string{"roll", "later"} {
		require.Equal(t, api.ReasonOutsideLimit, tr.rows(tr.newest().ID())[[2]string{stage, "b"}].Reason)
	}
	tr.retry(tr.newest(), "", "")
	tr.rest()
	require.Equal(t, "b", tr.open()[0].Target)
}

func TestARollbackWithAnIgnoredFailureFreesNoSlot(t *testing.T) {
	tr := startPatch(t, "rollback: [{name: undo, action: salt.refresh, ignore_errors: true}]")
	tr.answerNext(api.Failed, "broken")
	tr.answerNext(api.Failed, "broken") // undo
	tr.answerNext(api.Succeeded, "")    // tidy
	require.Equal(t, []string{"a"}, tr.newest().Report().OutOfService.First)
	require.Equal(t, api.ReasonNoSlot, tr.rows("patch")[[2]string{"roll", "b"}].Reason)
}
