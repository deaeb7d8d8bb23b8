package saltbridge_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// hanging starts a site in which web1's next state job hangs until the test calls Heal.
func hanging(t *testing.T) *site {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.StateHangs, 1)
	return s
}

func resending(try bustest.Try) bustest.Try { return with(try, "resend", true) }

// timeOut runs a try that times out while its Salt job is still running. It returns the try that the coordinator would open
// as the automatic retry.
func (s *site) timeOut(t *testing.T, try bustest.Try) (retry bustest.Try) {
	try.Started = s.Clock.Now()
	first := s.Open(briefly(try))
	failed(t, first.Result(), api.ReasonTimeout, "still applying")
	try.Notes = first.Notes()
	return try
}

func TestRefresh(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.RefreshFails, 1)
	failed(t, s.Do(refresh("web1")), "refresh_failed", "pillar does not render")
	result := s.Do(refresh("web1"))
	succeeded(t, result, "fresh")
	assert.False(t, result.Changed)
	assert.Equal(t, 2, s.master.Counts().Refreshed["web1"])
}

func TestARefreshOutwaitsASlowPillar(t *testing.T) {
	s := start(t, saltsim.Config{})
	var asked atomic.Value
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(request, "saltutil.refresh_pillar") {
			asked.Store(request)
		}
		return deliver()
	})
	succeeded(t, s.Do(refresh("web1")), "fresh")
	assert.Contains(t, asked.Load(), `{"timeout":300,"wait":true}`, "or Salt says true after 30 s, refreshed or not")
}

func TestStatesFailAreMendedAndAreThenDone(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.StateFails, 1)
	try := apply("web1", "ntp", "rsyslog")

	result := s.Do(try)
	failed(t, result, "state_failed", "1 of 2 states failed: ntp (pkg.installed): simulated failure")
	assert.Equal(t, map[string]any{"states": []any{"rsyslog (pkg.installed)"}}, result.Changes)
	succeeded(t, s.Do(try), "2 states succeeded, 1 changed")
	assert.False(t, s.Do(try).Changed)
}

func TestAJobThatEndedWithNoBridgeIsFoundNotRepeated(t *testing.T) {
	s := hanging(t)
	try := s.Open(apply("web1", "ntp"))
	try.Progress("still applying ntp")
	s.stop()
	s.master.Heal("web1")
	s.master.Boot("web1") // a restarted minion forgets the job's ID, so it would run a duplicate
	s.startBridge()
	succeeded(t, try.Result(), "1 changed")
	assert.Equal(t, 1, s.master.Counts().Applied["web1"])
}

func TestAStateSurvivesARestartOfItsMinion(t *testing.T) {
	s := hanging(t)
	s.rebootOnceSent(1)
	result := s.Do(resending(apply("web1", "salt.minion")))
	succeeded(t, result, "1 changed")
	assert.Contains(t, result.Changes, "resent")
	assert.Equal(t, 2, s.master.Counts().Applied["web1"])
}

func TestAJobThatIsLostAgainIsNotSentAThirdTime(t *testing.T) {
	s := hanging(t)
	s.master.Inject("web1", saltsim.StateHangs, saltsim.Always)
	s.rebootOnceSent(10)
	result := s.Do(resending(apply("web1", "reboot")))
	failed(t, result, api.ReasonOutcomeUnknown, "may have restarted")
	assert.Contains(t, result.Changes, "resent")
	assert.Equal(t, 2, s.master.Counts().Applied["web1"])
}

func TestASecondSendingCountsThoughItsAnswerIsLost(t *testing.T) {
	s := hanging(t)
	s.master.Inject("web1", saltsim.StateHangs, saltsim.Always)
	var sent atomic.Int32
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(request, "local_async") {
			defer s.master.Boot("web1")
			if sent.Add(1) == 2 {
				return loseAnswer(deliver)
			}
		}
		return deliver()
	})
	failed(t, s.Do(resending(apply("web1", "reboot"))), api.ReasonOutcomeUnknown, "may have restarted")
	assert.Equal(t, 2, s.master.Counts().Applied["web1"])
}

// rebootOnceSent restarts web1 just after a job has reached it. It does so for the given number of jobs.
func (s *site) rebootOnceSent(times int32) {
	var sent atomic.Int32
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(request, "local_async") && sent.Add(1) <= times {
			defer s.master.Boot("web1")
		}
		return deliver()
	})
}

func TestByDefaultAJobThatDiesWithItsMinionIsNotSentAgain(t *testing.T) {
	s := hanging(t)
	s.rebootOnceSent(1)
	try := apply("web1", "reboot")
	first := s.Open(try)
	failed(t, first.Result(), api.ReasonOutcomeUnknown, "may have restarted")
	assert.Equal(t, 1, s.master.Counts().Applied["web1"])

	// Imitate `muster retry`: the new try keeps the stored job id but has a new start time, so the job is sent again.
	try.Notes = first.Notes()
	succeeded(t, s.Do(try), "1 changed")
}

func TestAHostThatIsStillAwayAtTheTimeoutHasAnUnknownOutcome(t *testing.T) {
	s := hanging(t)
	s.master.Inject("web1", saltsim.NeverRegisters, saltsim.Always)
	s.rebootOnceSent(1)
	failed(t, s.Do(briefly(apply("web1", "reboot"))), api.ReasonOutcomeUnknown, "stopped answering")
}

func TestATakeoverDoesNotForgetTheSecondSending(t *testing.T) {
	s := hanging(t)
	s.master.Inject("web1", saltsim.StateHangs, saltsim.Always)
	s.rebootOnceSent(10)
	try := s.Open(resending(apply("web1", "reboot")))
	require.Eventually(t, func() bool { return s.master.Counts().Applied["web1"] == 2 }, 3*time.Minute, time.Millisecond)
	s.stop()
	s.startBridge()
	failed(t, try.Result(), api.ReasonOutcomeUnknown, "sent a second time")
	assert.Equal(t, 2, s.master.Counts().Applied["web1"])
}

func TestAJobThatTheMasterMayHaveForgottenIsNotSentAgain(t *testing.T) {
	s := hanging(t)
	try := s.Open(apply("web1", "reboot"))
	try.Progress("still applying reboot")
	s.stop()
	s.master.Boot("web1")
	<-s.Clock.After(61 * time.Minute)
	s.master.ForgetJobs()
	s.startBridge()
	failed(t, try.Result(), api.ReasonOutcomeUnknown, "gave no result")
	assert.Equal(t, 1, s.master.Counts().Applied["web1"])
}

// If a job is published more than once, a master older than Salt 3008 records only the last list of minions.
func TestALatecomerDoesNotHideWhoHasHadTheJob(t *testing.T) {
	s := prepare(t, saltsim.Config{})
	opened := s.Clock.Now()
	s.onTry = func(t *worker.Task) { t.Run, t.Opened = "same", opened }
	s.master.Inject("web1", saltsim.StateHangs, 1)
	s.startBridge()
	early := s.Open(apply("web1", "reboot"))
	early.Progress("still applying reboot")
	s.master.Add("late")
	succeeded(t, s.Do(apply("late", "reboot")), "1 changed")
	s.stop()
	s.master.Boot("web1")
	s.startBridge()
	assert.Equal(t, api.Failed, early.Result().Status)
	assert.Equal(t, 1, s.master.Counts().Applied["web1"])
}

func TestASilentMinionsJobIsNotLost(t *testing.T) {
	s := hanging(t)
	try := s.Open(apply("web1", "ntp"))
	try.Progress("still applying ntp")
	s.master.Inject("web1", saltsim.DoesNotAnswer, saltsim.Always)
	try.Progress("stopped answering")
	<-s.Clock.After(3 * time.Minute)
	s.master.Heal("web1")
	succeeded(t, try.Result(), "1 changed")
}

func TestARetryFollowsTheJobThatTimedOut(t *testing.T) {
	for name, automatic := range map[string]bool{"automatic": true, "by an operator": false} {
		t.Run(name, func(t *testing.T) {
			s := hanging(t)
			try := s.timeOut(t, apply("web1", "ntp"))
			if !automatic {
				try.Started = time.Time{}
			}
			retry := s.Open(try)
			retry.Progress("still applying ntp")
			s.master.Heal("web1")
			succeeded(t, retry.Result(), "1 changed")
			assert.Equal(t, 1, s.master.Counts().Published)
		})
	}
}

func TestARetryTakesTheResultOfAJobThatHasSucceededSince(t *testing.T) {
	s := hanging(t)
	retry := s.timeOut(t, apply("web1", "ntp"))
	s.master.Heal("web1")
	succeeded(t, s.Do(retry), "1 changed")
	assert.Equal(t, 1, s.master.Counts().Applied["web1"])
}

func TestARetryDoesNotRepeatAJobThatWasLostSince(t *testing.T) {
	s := hanging(t)
	retry := s.timeOut(t, apply("web1", "reboot"))
	s.master.Boot("web1")
	failed(t, s.Do(retry), api.ReasonOutcomeUnknown, "may have restarted")
	assert.Equal(t, 1, s.master.Counts().Applied["web1"])
}

func TestARetryAppliesStatesThatFailedAgain(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.StateFails, 1)
	try := apply("web1", "ntp")
	try.Started = s.Clock.Now()
	first := s.Open(try)
	failed(t, first.Result(), "state_failed", "(job ")
	try.Notes = first.Notes()
	second := s.Open(try)
	succeeded(t, second.Result(), "1 changed")
	assert.Equal(t, 2, s.master.Counts().Applied["web1"])
	assert.Contains(t, first.Text(), "[failed]")
	assert.NotContains(t, second.Text(), "[failed]")
}

func TestARetryPrintsAFailureThatCameTooLateForTheTryBefore(t *testing.T) {
	s := hanging(t)
	s.master.Inject("web1", saltsim.StateFails, 1)
	retry := s.timeOut(t, apply("web1", "ntp"))
	s.master.Heal("web1")
	opened := s.Open(retry)
	succeeded(t, opened.Result(), "1 changed")
	assert.Regexp(t, `(?s)^Salt job \d+, which an earlier try started\n\n\[failed\].*\w\n\nSalt job \d+\n\n\[changed\]`,
		opened.Text())
}

func TestMinionsThatAreReadyShareAJobAndALatecomerGetsAnother(t *testing.T) {
	s := prepare(t, saltsim.Config{})
	s.onTry = func(t *worker.Task) { t.Run = "same" }
	s.master.Inject("web1", saltsim.DoesNotAnswer, saltsim.Always)
	late := s.Open(apply("web1", "ntp"))
	var ready []*bustest.Opened
	for i := range 40 {
		s.master.Add(fmt.Sprint("cmp", i))
		ready = append(ready, s.Open(apply(fmt.Sprint("cmp", i), "ntp")))
	}
	s.startBridge()
	for _, try := range ready {
		succeeded(t, try.Result(), "1 changed")
	}
	assert.Less(t, s.master.Counts().Published, len(ready)/2)

	// The job went only to the other minions. After a restart, the bridge must not conclude that web1 has had it.
	s.stop()
	s.master.Heal("web1")
	s.startBridge()
	assert.Equal(t, map[string]any{"states": []any{"ntp (pkg.installed)"}}, late.Result().Changes)
}

func TestAnotherRunWaitsForTheJobThatTimedOut(t *testing.T) {
	s := hanging(t)
	failed(t, s.Do(briefly(apply("web1", "ntp"))), api.ReasonTimeout, "still applying ntp")
	retry := s.Open(apply("web1", "ntp"))
	retry.Progress("busy with state.sls")
	s.master.Heal("web1")
	succeeded(t, retry.Result(), "0 changed")
}

func TestTwoTriesThatRaceForAMinionTakeTurns(t *testing.T) {
	s := prepare(t, saltsim.Config{})
	tries := []*bustest.Opened{s.Open(apply("web1", "a")), s.Open(apply("web1", "b")), s.Open(apply("web1", "c"))}
	s.startBridge()
	for _, try := range tries {
		succeeded(t, try.Result(), "1 changed")
	}
	assert.Equal(t, 3, s.master.Counts().Applied["web1"])
}

func TestAStoppingRunAwaitsItsJobAndBeginsNoOther(t *testing.T) {
	s := hanging(t)
	running := s.Open(apply("web1", "ntp"))
	running.Progress("still applying ntp")
	waiting := s.Open(apply("web1", "rsyslog"))
	running.Stop()
	waiting.Stop()
	assert.Equal(t, api.Skipped, waiting.Result().Status)
	s.master.Heal("web1")
	succeeded(t, running.Result(), "1 changed")
	assert.Equal(t, 1, s.master.Counts().Applied["web1"])
}

func TestEachTryAppliesItsStateOnceWhateverIsLost(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := prepare(t, saltsim.Config{Seed: seed})
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, 0))
			roll := func(sides int) int {
				mu.Lock()
				defer mu.Unlock()
				return random.IntN(sides)
			}
			s.through(func(_ string, deliver func() (*http.Response, error)) (*http.Response, error) {
				switch roll(6) {
				case 0:
					return nil, errDropped
				case 1:
					return loseAnswer(deliver)
				}
				return deliver()
			})
			if seed%2 == 0 { // tries of the same run share one Salt job
				s.onTry = func(t *worker.Task) { t.Run = "same" }
			}
			s.startBridge()

			var tries []*bustest.Opened
			once := map[string]int{}
			for i := range 10 {
				name := fmt.Sprint("cmp", i)
				s.master.Add(name)
				tries, once[name] = append(tries, s.Open(apply(name, "ntp"))), 1
			}
			for range 5 {
				<-s.Clock.After(time.Duration(roll(30)) * time.Second)
				s.master.RestartAPI()
				s.stop()
				s.startBridge()
			}
			for _, try := range tries {
				succeeded(t, try.Result(), "1 changed")
			}
			assert.Equal(t, once, s.master.Counts().Applied)
		})
	}
}

func TestAForbiddenFunctionFailsTheTryAndIsNamed(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.forbid("state.sls")
	failed(t, s.Do(apply("web1", "ntp")), "forbidden", "state.sls: 401 Unauthorized")
}
