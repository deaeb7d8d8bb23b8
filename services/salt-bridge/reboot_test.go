package saltbridge_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

func reboot() bustest.Try {
	return bustest.Try{Action: spec.Reboot.Action(), Target: "web1", Timeout: 24 * time.Hour}
}

// rebooted asserts that a try has reported web1's present boot, and that the reboot command has run so many times.
func (s *site) rebooted(t *testing.T, result api.Result, commands int) {
	t.Helper()
	succeeded(t, result, "the host has rebooted")
	assert.True(t, result.Changed)
	assert.Equal(t, map[string]any{"boot_id": s.master.BootID("web1")}, result.Outputs)
	assert.Equal(t, commands, s.master.Counts().Rebooted["web1"])
}

func TestAnImmediateReboot(t *testing.T) {
	s := start(t, saltsim.Config{Register: 5 * time.Minute})
	s.rebooted(t, s.Do(reboot()), 1)
}

func TestARebootWaitsWhileTheMinionAnswersFromTheOldBoot(t *testing.T) {
	for _, fault := range []saltsim.Fault{saltsim.RebootIsDelayed, saltsim.RebootIsKilled} {
		s := start(t, saltsim.Config{})
		s.master.Inject("web1", fault, saltsim.Always)
		try := s.Open(reboot())
		try.Progress("the host has not gone down")
		s.stop()
		s.startBridge()
		<-s.Clock.After(5 * time.Minute)
		s.master.Boot("web1")
		s.rebooted(t, try.Result(), 1)
	}
}

func TestARebootThatEndedWithNoBridgeIsNotRepeated(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.NeverRegisters, 1)
	try := s.Open(reboot())
	try.Progress("has not come back")
	s.stop()
	s.master.Heal("web1")
	s.master.ForgetJobs()
	s.startBridge()
	s.rebooted(t, try.Result(), 1)
}

func TestARebootJobThatArrivesAfterABootDoesNothing(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(request, "local_async") {
			s.master.Boot("web1")
			s.master.Add("web1")
		}
		return deliver()
	})
	s.rebooted(t, s.Do(reboot()), 0)
}

func TestARebootJobThatNeverArrivedTimesOutAndIsRetried(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(request, "local_async") && s.master.Counts().Published == 0 {
			s.master.Inject("web1", saltsim.DoesNotAnswer, 1)
		}
		return deliver()
	})
	try := reboot()
	try.Started, try.Timeout = s.Clock.Now(), 10*time.Minute
	first := s.Open(try)
	failed(t, first.Result(), api.ReasonTimeout, "gave no result")
	try.Notes = first.Notes()
	s.rebooted(t, s.Do(try), 1)
}

func TestAFailedRebootCommandFailsAtOnce(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.RebootFails, 1)
	try := reboot()
	try.Started = s.Clock.Now()
	first := s.Open(try)
	failed(t, first.Result(), "reboot_failed", "the reboot command returned code 1 (job ")
	assert.Contains(t, first.Text(), "the reboot was refused")
	try.Notes = first.Notes()
	s.rebooted(t, s.Do(try), 2)
}

func TestALateRebootCountsForARetryUnlessAnEarlierStageWasRedone(t *testing.T) {
	for commands, follows := range map[int]time.Time{1: {}, 2: time.Now()} {
		s := start(t, saltsim.Config{})
		s.master.Inject("web1", saltsim.RebootIsDelayed, 1)
		try := reboot()
		first := s.Open(briefly(try))
		failed(t, first.Result(), api.ReasonTimeout, "has not gone down")
		s.master.Boot("web1")
		try.Notes, try.Follows = first.Notes(), follows
		s.rebooted(t, s.Do(try), commands)
	}
}

func TestARebootWaitsForStatesThatAreBeingApplied(t *testing.T) {
	s := hanging(t)
	states := s.Open(apply("web1", "ntp"))
	states.Progress("still applying")
	try := s.Open(reboot())
	try.Progress("busy with state.sls")
	s.master.Heal("web1")
	succeeded(t, states.Result(), "1 changed")
	s.rebooted(t, try.Result(), 1)
}

func TestASilentMinionIsNotSaidToBeRebootingAfterItsCommandFailed(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.RebootFails, 1)
	try := briefly(reboot())
	first := s.Open(try)
	failed(t, first.Result(), "reboot_failed", "returned code 1")
	s.master.Inject("web1", saltsim.DoesNotAnswer, saltsim.Always)
	try.Notes = first.Notes()
	retried := s.Do(try)
	failed(t, retried, api.ReasonTimeout, "does not answer")
	assert.False(t, retried.Changed)
}

func TestARebootWaitsForACallThatHasOutlastedItsTry(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.CallHangs, 1)
	failed(t, s.Do(briefly(call("pkg.upgrade"))), api.ReasonTimeout, "still running")
	failed(t, s.Do(briefly(reboot())), api.ReasonTimeout, "busy with pkg.upgrade")
	s.master.Heal("web1")
	s.rebooted(t, s.Do(reboot()), 1)
}
