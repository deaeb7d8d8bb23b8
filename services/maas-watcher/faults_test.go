package maaswatcher_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
)

func TestALostAnswerRepeatsNoWrite(t *testing.T) {
	s := watched(t)
	s.maas.Inject(host, maassim.LoseAnswer, maassim.Always)
	s.maas.Inject(host, maassim.FailDeployment, 2)
	assert.True(t, s.succeeds(enlist(host, nil)).Changed)
	s.succeeds(wait(host, nil))
	s.fails(deploy(host, nil), "deployment_failed", "")
	s.fails(retry(deploy(host, nil)), "deployment_failed", "")
	assert.True(t, s.succeeds(retry(deploy(host, nil))).Changed)
	assert.Equal(t, maassim.Counts{Writes: maassim.Writes{Enlisted: 1, Deployed: 3, Released: 2}}, s.maas.Counts(host))
}

func TestASuccessorAppliesNoSecondRemedyInAnyTimeZone(t *testing.T) {
	for name, minutes := range map[string]int{"UTC": 0, "PST": -8 * 60, "NPT": 5*60 + 45} {
		t.Run(name, func(t *testing.T) { takeOverARemedy(t, time.FixedZone(name, minutes*60)) })
	}
}

func takeOverARemedy(t *testing.T, zone *time.Location) {
	s := siteWith(t, func(cfg *maassim.Config) { cfg.TimeZone = zone }, in(maas.FailedDeployment))
	s.maas.Inject(host, maassim.FailDeployment, 1)
	stop := s.start()
	try := s.Open(retry(deploy(host, nil)))
	s.until(maas.Deploying)
	stop()
	s.until(maas.FailedDeployment)
	stop = s.start()
	assert.Equal(t, "deployment_failed", try.Result().Reason)
	s.accepted(host, maassim.Writes{Released: 1, Deployed: 1})

	stop()
	try = s.Open(retry(deploy(host, nil)))
	s.start()
	assert.Equal(t, api.Succeeded, try.Result().Status, "a try that nobody has begun still gets its remedy")
}

func TestASuccessorDoesNotIgnoreAMachineThatWasAwaited(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	try := s.Open(wait(host, with{"status": []string{"Deployed"}, "ignore_deployed_machines": true}))
	require.NoError(t, s.operator.Deploy(t.Context(), s.machine(host).SystemID, maas.Image{}))
	s.until(maas.Deployed)
	s.start()
	assert.Equal(t, api.Succeeded, try.Result().Status)
}

func TestRestartsAtAnyMomentChangeNoOutcome(t *testing.T) {
	s, dice := newSite(t), rand.New(rand.NewPCG(1, 0))
	var tries []*bustest.Opened
	for i := range 8 {
		name := fmt.Sprint("cmp", i)
		require.NoError(t, s.maas.Add(maassim.Machine{Name: name, Status: maas.FailedDeployment}))
		s.maas.Inject(name, maassim.FailDeployment, i%2)
		tries = append(tries, s.Open(within(24*time.Hour, retry(deploy(name, nil)))))
	}
	for range 12 {
		stop := s.start()
		<-s.Clock.After(time.Duration(dice.IntN(15)) * time.Second)
		stop()
	}
	s.start()
	for i, try := range tries {
		assert.Equal(t, []api.Status{api.Succeeded, api.Failed}[i%2], try.Result().Status, "cmp%d", i)
		assert.Equal(t, 1, s.maas.Counts(fmt.Sprint("cmp", i)).Deployed, "cmp%d", i)
	}
}

func TestAMachineDeployedJustBeforeItsReleaseIsSpared(t *testing.T) {
	s := newSite(t, in(maas.FailedDeployment))
	var once sync.Once
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		// The watcher fetches the installation log between deciding to release the machine and sending the release.
		if strings.Contains(r.URL.Path, "/results/current") {
			once.Do(func() {
				id := s.machine(host).SystemID
				assert.NoError(t, s.operator.Release(t.Context(), id))
				s.until(maas.Ready)
				assert.NoError(t, s.operator.Deploy(t.Context(), id, maas.Image{}))
				s.until(maas.Deployed)
			})
		}
		return send(r)
	})
	s.start()
	s.succeeds(retry(deploy(host, nil)))
	s.accepted(host, maassim.Writes{Released: 1, Deployed: 1})
}

func TestFiveMinutesOfTroubleInsideAWaitFailNobody(t *testing.T) {
	s := newSite(t)
	var unanswered atomic.Bool
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if unanswered.Load() {
			return nil, context.DeadlineExceeded
		}
		return send(r)
	})
	s.start()
	for kind, trouble := range map[string]func(on bool){
		"down":   s.maas.SetDown,
		"silent": unanswered.Store,
		"slow":   func(on bool) { s.maas.SetDelay(map[bool]time.Duration{true: 50 * time.Second}[on]) },
	} {
		early, late := kind+"-early", kind+"-late"
		require.NoError(t, s.maas.Add(maassim.Machine{Name: early, Status: maas.Ready}))
		require.NoError(t, s.maas.Add(maassim.Machine{Name: late, Status: maas.New}))
		tries := []*bustest.Opened{s.Open(deploy(early, nil))}
		for s.maas.Counts(early).Deployed == 0 {
			<-s.Clock.After(time.Second)
		}
		trouble(true)
		tries = append(tries, s.Open(retry(wait(late, nil))))
		<-s.Clock.After(5 * time.Minute)
		trouble(false)
		for _, try := range tries {
			result := try.Result()
			assert.Equal(t, api.Succeeded, result.Status, "%s: %s", kind, result.Message)
		}
		s.accepted(early, maassim.Writes{Deployed: 1})
		s.accepted(late, maassim.Writes{Commissioned: 1})
	}

	s.maas.SetDown(true)
	s.fails(within(time.Minute, wait(host, nil)), api.ReasonUnreachable, "MAAS answered 502")
}

func TestAWatcherThatStartsInAnOutageCallsNobodyMissing(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	s.maas.SetDown(true)
	s.start()
	try := s.Open(wait(strings.ToUpper(host), nil))
	try.Progress("MAAS answered 502")
	s.maas.SetDown(false)
	assert.Equal(t, api.Succeeded, try.Result().Status)
}

func TestAFleetTooLargeToListHoldsNobodyUp(t *testing.T) {
	s := newSite(t)
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.String(), "/machines/") {
			return nil, context.DeadlineExceeded
		}
		return send(r)
	})
	s.start()
	s.succeeds(enlist(host, nil))
}

func TestNothingIsReleasedBeforeTheInstallersLogIsInHand(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	var refusals atomic.Int64
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if strings.Contains(r.URL.Path, "/results/") && refusals.Add(-1) >= 0 {
			return nil, context.DeadlineExceeded
		}
		return send(r)
	})
	s.start()
	s.maas.Inject(host, maassim.FailDeployment, 1)
	s.fails(deploy(host, nil), "deployment_failed", "no disk to install on")
	refusals.Store(2)
	assert.Contains(t, s.succeeds(retry(deploy(host, nil))).Changes["release"], "no disk to install on")
}

func TestWritesBeginFourAtATimeAndSlowOnesHoldNobodyUp(t *testing.T) {
	const machines = 12
	s := newSite(t)
	var arrived atomic.Int64
	began, all := s.Clock.Now(), make(chan struct{})
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if r.Method == http.MethodPost { // hold every write until all of them have arrived
			n := arrived.Add(1)
			assert.GreaterOrEqual(t, s.Clock.Since(began), time.Duration((n-1)/4)*10*time.Second)
			if n == machines {
				close(all)
			}
			select {
			case <-all:
			case <-r.Context().Done():
			}
		}
		return send(r)
	})
	s.start()
	var tries []*bustest.Opened
	for i := range machines {
		require.NoError(t, s.maas.Add(maassim.Machine{Name: fmt.Sprint("cmp", i), Status: maas.Deployed}))
		tries = append(tries, s.Open(release(fmt.Sprint("cmp", i), nil)))
	}
	for _, try := range tries {
		assert.Equal(t, api.Succeeded, try.Result().Status)
	}
}

func TestAPredecessorsWriteThatLandsDuringATakeoverCounts(t *testing.T) {
	for name, c := range map[string]struct {
		from maas.Status
		try  bustest.Try
		land func(s *site, id string) error
	}{
		"deploy": {maas.Ready, deploy(host, nil), func(s *site, id string) error {
			return s.operator.Deploy(t.Context(), id, maas.Image{})
		}},
		"release": {maas.Deployed, release(host, nil), func(s *site, id string) error {
			return s.operator.Release(t.Context(), id)
		}},
		"commission": {maas.New, retry(wait(host, nil)), func(s *site, id string) error {
			return s.operator.Commission(t.Context(), id, false)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, in(c.from))
			var once sync.Once
			s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
				// The watcher reads the machine first, and the machine's events second. Let the earlier write take effect between
				// those two reads.
				if strings.HasSuffix(r.URL.Path, "/events/") && r.URL.Query().Has("id") {
					once.Do(func() {
						<-s.Clock.After(2 * time.Second)
						assert.NoError(t, c.land(s, s.machine(host).SystemID))
					})
				}
				return send(r)
			})
			try := s.Open(c.try)
			s.start()
			result := try.Result()
			assert.Equal(t, api.Succeeded, result.Status, result.Message)
			counts := s.maas.Counts(host)
			assert.Equal(t, 1, counts.Deployed+counts.Released+counts.Commissioned)
			assert.Zero(t, counts.Refused)
		})
	}
}

func TestAWriteThatMAASAcceptsAndDropsIsAFailure(t *testing.T) {
	s := watched(t)
	dropped := func(m maassim.Machine) string {
		require.NoError(t, s.maas.Add(m))
		s.maas.Inject(m.Name, maassim.DropWrite, maassim.Always)
		return m.Name
	}
	own := func(n int) with { return with{"pxe_interface_mac": []string{fmt.Sprint("52:54:00:00:00:0", n)}} }
	s.maas.Inject("new", maassim.DropWrite, maassim.Always)
	dropped(maassim.Machine{Name: "keen-otter", MACs: []string{"52:54:00:00:00:02"}})
	for key, try := range map[string]bustest.Try{
		"enlist": enlist("new", own(1)),
		"adopt":  enlist("adopted", own(2)),
		"update": enlist(dropped(in(maas.Ready)), nil),
		"override_failed_testing": retry(wait(dropped(maassim.Machine{Name: "tested", Status: maas.FailedTesting}),
			with{"override_failed_testing": true})),
		"set_storage_layout": configure(host, layout("lvm")),
		"set_boot_disk":      configure(host, with{"disk_layout": with{"bootable_device": "sdb"}}),
		"update a":           configure(host, with{"interfaces": with{"a": with{"mac": mac, "name": "eth0"}}}),
		"link interface":     configure(host, with{"interface": with{"ip": "192.0.2.9", "subnet": "front"}}),
	} {
		result := s.Do(try)
		assert.Equal(t, api.ReasonMismatch, result.Reason, "%s: %s", key, result.Message)
		assert.Contains(t, result.Message, "MAAS accepted the request to "+key)
		assert.Contains(t, result.Changes[key], "without effect")
	}
	s.accepted(host, maassim.Writes{Other: 5})
}

func TestAnExpiredTryGetsALook(t *testing.T) {
	s := watched(t, in(maas.Deployed), maassim.Machine{Name: "late", Status: maas.Ready})
	s.succeeds(within(-time.Hour, deploy(host, nil)))
	assert.Equal(t, api.Failed, s.Do(within(-time.Hour, deploy("late", nil))).Status)
	s.untouched("late")
}

func TestAWrongKeyIsExplainedAndNotQuoted(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	s.config.APIKey += "x"
	s.start()
	result := s.fails(within(time.Minute, wait(host, nil)), api.ReasonUnreachable, "the API key was not accepted")
	for part := range strings.SplitSeq(s.maas.APIKey, ":") {
		assert.NotContains(t, result.Message, part)
	}

	s.config.APIKey = "half:a-key"
	assert.ErrorContains(t, maaswatcher.Run(t.Context(), s.config), "three words joined by colons")
}

func TestAnExceptionInMAASIsNotRepeatedUntilTheTimeout(t *testing.T) {
	for _, c := range []struct {
		text, reason string
		sent         int64
	}{
		{"Error determining BMC task queue for machine s00001", "bmc_unreachable", 1}, // MAAS 3.6 and later
		{"'NoneType' object has no attribute 'vlan'", "refused", 3},
	} {
		s := newSite(t, in(maas.Ready))
		var sent atomic.Int64
		s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
			if r.Method != http.MethodPost {
				return send(r)
			}
			sent.Add(1)
			return &http.Response{StatusCode: http.StatusInternalServerError, Body: io.NopCloser(strings.NewReader(c.text))}, nil
		})
		s.start()
		s.fails(deploy(host, nil), c.reason, c.text)
		assert.Equal(t, c.sent, sent.Load())
	}
}
