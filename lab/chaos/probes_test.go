package chaos_test

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// recoveryLimit is how soon a run must continue after a fault that leaves a majority of the NATS servers working. It is
// also how soon muster must name the cause of a fault.
const recoveryLimit = 30 * time.Second

// probePlan is the plan of a probe: a small run that shows whether muster is working. It waits for a signal, and then
// needs both the coordinator and a worker in order to finish.
const probePlan = `
targets: {all: [ready.lab]}
stages:
  - {name: signal, action: event.wait, targets: all, with: {event: %s}, timeout: %s}
  - {name: ready, action: maas.wait, targets: all}`

// startProbe starts a probe, and returns once the probe is waiting for its signal.
func (s *storm) startProbe(timeout time.Duration) (id string) {
	s.probes++
	id = fmt.Sprint("probe", s.probes)
	s.command(api.CommandStart, start(id, fmt.Sprintf(probePlan, id, timeout)))
	require.Eventually(s.t, func() bool {
		report, err := s.Get(s.t.Context(), id)
		return err == nil && report.Stages[0].Running == 1
	}, 2*time.Minute, 50*time.Millisecond)
	return id
}

// finishProbe sends a probe its signal, checks that the probe succeeds, and returns the time at which it finished.
func (s *storm) finishProbe(id string) time.Time {
	s.command(api.EventSubject(api.NounCustom, id, "ready.lab"), api.Signal{})
	report := s.outcome(id)
	assert.Equal(s.t, api.Succeeded, report.Status, "%s: %+v", id, musterlab.Rows(report))
	return report.Finished
}

func (s *storm) expectProgress(fault, probe string, faultAt time.Time) {
	assert.Less(s.t, s.measureProgress(fault, probe, faultAt), recoveryLimit, fault)
}

func (s *storm) measureProgress(fault, probe string, faultAt time.Time) time.Duration {
	took := s.finishProbe(probe).Sub(faultAt)
	s.say("the run went on after", took.Round(100*time.Millisecond))
	s.figures.measure(fmt.Sprintf("a run goes on after %s, with a lease of %s", fault, s.lease), took)
	return took
}

// expectTimeoutsToHold checks that timeouts work despite a skewed clock. One machine deploys well within its six
// minutes and must succeed. The other hangs and must time out after two seconds. Only the active worker is tested, but
// in a long storm kills make both copies take turns.
func (s *storm) expectTimeoutsToHold() {
	s.probes++
	id := fmt.Sprint("probe", s.probes)
	require.NoError(s.t, s.maas.Add(maassim.Machine{Name: id + "-quick.lab", Status: maas.Ready}))
	require.NoError(s.t, s.maas.Add(maassim.Machine{Name: id + "-slow.lab", Status: maas.Ready}))
	s.maas.Inject(id+"-slow.lab", maassim.HangDeploying, maassim.Always)
	s.command(api.CommandStart, start(id, strings.ReplaceAll(`
targets: {quick: [RUN-quick.lab], slow: [RUN-slow.lab]}
stages:
  - {name: quick, action: maas.deploy, targets: quick, timeout: 6m}
  - {name: slow, action: maas.deploy, targets: slow, timeout: 2s}`, "RUN", id)))
	rows := musterlab.Rows(s.outcome(id))
	assert.Equal(s.t, api.Succeeded, rows["quick "+id+"-quick.lab"].Status, "%+v", rows)
	assert.Equal(s.t, api.ReasonTimeout, rows["slow "+id+"-slow.lab"].Reason, "%+v", rows)
}

// expectAllToName waits until `muster doctor`, a worker's /readyz and `muster why` have each named the cause.
func (s *storm) expectAllToName(fault, run, cause string) {
	doctor := func() string {
		if ended := s.sh.Run("muster", "doctor"); ended.Code == 1 {
			return ended.Out
		}
		return "nothing is wrong"
	}
	why := func() string { // `muster why` keeps waiting for a coordinator after naming the cause
		asked := s.sh.Start("muster", "why", run)
		defer asked.Kill()
		eventually(recoveryLimit/2, func() bool { return asked.Ended() || matches(cause, asked.Output()) })
		return asked.Output()
	}
	together(
		func() { s.expectCause(fault, "doctor", cause, doctor) },
		func() { s.expectCause(fault, "/readyz", cause, s.services["maas-watcher"][0].readiness) },
		func() { s.expectCause(fault, "why", cause, why) },
	)
}

func (s *storm) expectCause(fault, who, cause string, ask func() string) {
	var said string
	began := time.Now()
	named := eventually(recoveryLimit, func() bool {
		said = ask()
		if matches(cause, said) {
			return true
		}
		<-time.After(500 * time.Millisecond)
		return false
	})
	if assert.True(s.t, named, "after %s, %s does not say %q, but: %s", fault, who, cause, said) {
		s.figures.measure(who+" names "+fault, time.Since(began))
	}
}

func (r *replica) readiness() string {
	_, body := r.host.Get("http://"+r.monitor+"/readyz", 10*time.Second)
	return body
}

// matches reports whether text matches pattern, ignoring how the text is wrapped.
func matches(pattern, text string) bool {
	return regexp.MustCompile(pattern).MatchString(strings.Join(strings.Fields(text), " "))
}

// eventually polls until condition is true, and returns false after limit. Unlike assert.Eventually, it never returns
// while a call of condition is still running.
func eventually(limit time.Duration, condition func() bool) bool {
	for began := time.Now(); !condition(); <-time.After(100 * time.Millisecond) {
		if time.Since(began) > limit {
			return false
		}
	}
	return true
}

func together(checks ...func()) {
	var all sync.WaitGroup
	for _, check := range checks {
		all.Go(check)
	}
	all.Wait()
}
