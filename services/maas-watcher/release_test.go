package maaswatcher_test

import (
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/pkg/api"
)

func (s *site) path() (statuses []maas.Status) {
	for _, change := range s.maas.Changes(host) {
		statuses = append(statuses, change.To)
	}
	return statuses
}

func TestReleaseWaitsThroughDiskErasing(t *testing.T) {
	s := newSite(t, in(maas.Deployed))
	var sent url.Values
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if r.Method == http.MethodPost {
			twin := r.Clone(r.Context())
			twin.Body, _ = r.GetBody()
			assert.NoError(t, twin.ParseForm())
			sent = twin.PostForm
		}
		return send(r)
	})
	stop := s.start()
	erase := with{"erase": true, "quick_erase": true}
	erasing := with{"release": "erasing its disks; was Deployed"}
	assert.Equal(t, with{"release": "was Deployed"}, s.succeeds(check(release(host, nil))).Changes)
	assert.Equal(t, erasing, s.succeeds(check(release(host, erase))).Changes)
	s.untouched(host)
	assert.Equal(t, erasing, s.succeeds(release(host, erase)).Changes)
	assert.Equal(t, []maas.Status{maas.DiskErasing, maas.Releasing, maas.Ready}, s.path())
	assert.Equal(t, api.Result{Status: api.Succeeded, Message: "Ready, with its disks erased"},
		s.succeeds(release(host, erase)))
	stop()
	assert.Equal(t, url.Values{"erase": {"true"}, "quick_erase": {"true"}, "secure_erase": {"true"}}, sent,
		"what the plan leaves out is sent as MAAS's settings have it")
}

func TestAReadyMachineIsErasedIfItStillHoldsAnInstallation(t *testing.T) {
	s := watched(t, in(maas.Deployed))
	erase := release(host, with{"erase": true})
	s.succeeds(release(host, nil))
	assert.True(t, s.succeeds(check(erase)).Changed)
	s.succeeds(erase)
	assert.Equal(t, []maas.Status{maas.Releasing, maas.Ready, maas.Allocated, maas.DiskErasing, maas.Releasing, maas.Ready},
		s.path())
	assert.False(t, s.succeeds(erase).Changed)

	s.succeeds(deploy(host, nil))
	s.succeeds(release(host, nil))
	assert.True(t, s.succeeds(erase).Changed, "the erasure before the last installation does not count")
}

// erasingOnEveryRelease starts a site that behaves like MAAS 3.5 with enable_disk_erasing_on_release set. If a release
// request also asks for an erasure, such a MAAS queues two erasures. It shows the status Disk erasing only if exactly
// one erasure is queued.
func erasingOnEveryRelease(t *testing.T, m maassim.Machine) *site {
	s := newSite(t, m)
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		for asked, body := range map[string]string{"version/": `{"version": "3.5.13"}`, "erasing_on_release": "true"} {
			if strings.Contains(r.URL.String(), asked) {
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, nil
			}
		}
		if r.URL.Query().Get("op") == "release" {
			r = r.Clone(r.Context())
			form := "erase=" + strconv.FormatBool(r.PostFormValue("erase") == "")
			r.Body, r.ContentLength = io.NopCloser(strings.NewReader(form)), int64(len(form))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		}
		return send(r)
	})
	s.start()
	return s
}

func TestAMAASThatErasesOnEveryReleaseDoesSoInItsOwnWay(t *testing.T) {
	for _, status := range []maas.Status{maas.Deployed, maas.Ready} {
		t.Run(status.String(), func(t *testing.T) {
			s := erasingOnEveryRelease(t, in(status))
			s.fails(release(host, with{"erase": true, "secure_erase": false}), "refused", "quick_erase false, secure_erase true")
			s.untouched(host)
			s.succeeds(release(host, with{"erase": true, "secure_erase": true}))
			assert.Contains(t, s.path(), maas.DiskErasing)
		})
	}
}

func TestAnErasureThatTheLogLacksIsRepeatedOnlyOnRequest(t *testing.T) {
	s := watched(t, in(maas.Deployed))
	s.maas.Inject(host, maassim.NoEvents, maassim.Always)
	s.maas.Inject(host, maassim.LoseAnswer, 1)
	erase := release(host, with{"erase": true})
	erase.Started = s.Clock.Now()
	first := s.Open(erase)
	assert.Equal(t, api.ReasonOutcomeUnknown, first.Result().Reason)
	erase.Notes = first.Notes()
	s.fails(retry(erase), api.ReasonOutcomeUnknown, "shows no erasure")
	s.accepted(host, maassim.Writes{Released: 1})

	erase.Started = s.Clock.Now() // as `muster retry` does, reset the start time
	s.Do(retry(erase))
	s.accepted(host, maassim.Writes{Released: 2, Other: 1})
}

func TestAnErasureFromBeforeAnUpgradeIsNotRepeated(t *testing.T) {
	s := newSite(t, in(maas.Deployed))
	erase := release(host, with{"erase": true})
	erase.Format1 = true
	try := s.Open(erase)
	client, err := maas.NewClient(maas.Config{URL: s.maas.URL, APIKey: s.maas.APIKey})
	require.NoError(t, err)
	machines, err := client.Machines(t.Context(), maas.Selection{})
	require.NoError(t, err)
	require.NoError(t, client.Release(t.Context(), machines[0].SystemID)) // all that the log shows if MAAS always erases
	s.start()
	assert.Equal(t, api.ReasonOutcomeUnknown, try.Result().Reason)
	s.accepted(host, maassim.Writes{Released: 1})
}

func TestDisksAreNotErasedAgainBecauseTheReleaseFailedAfterwards(t *testing.T) {
	s := watched(t, in(maas.Deployed))
	s.maas.Inject(host, maassim.FailReleasing, 1)
	erase := release(host, with{"erase": true})
	s.fails(erase, "release_failed", "Releasing failed")
	s.succeeds(retry(erase))
	assert.Equal(t, []maas.Status{maas.DiskErasing, maas.Releasing, maas.FailedReleasing, maas.Releasing, maas.Ready},
		s.path())
}

func TestARetryDoesNotReleaseTheNextInstallation(t *testing.T) {
	s := watched(t, in(maas.Deployed))
	erase := release(host, with{"erase": true})
	s.maas.Inject(host, maassim.FailErasing, 1)
	first := s.Open(erase)
	require.Equal(t, "release_failed", first.Result().Reason)
	s.succeeds(release(host, nil))
	s.succeeds(deploy(host, nil))

	erase.Notes = first.Notes()
	s.fails(retry(erase), api.ReasonMismatch, "was reinstalled")
	s.accepted(host, maassim.Writes{Released: 2, Deployed: 1})
}

func TestAFailedErasureIsRepeatedAndNeverSkipped(t *testing.T) {
	s := watched(t, in(maas.Deployed))
	s.maas.Inject(host, maassim.FailErasing, 1)
	s.maas.Inject(host, maassim.LoseAnswer, 1)
	s.fails(release(host, with{"erase": true}), "release_failed", "Failed disk erasing: Failed to erase disks")
	s.succeeds(release(host, nil))
	assert.Equal(t, []maas.Status{maas.DiskErasing, maas.FailedDiskErasing, maas.DiskErasing, maas.Releasing, maas.Ready},
		s.path())
}

func TestReleaseSparesWhatIsNotItsToRelease(t *testing.T) {
	s := watched(t,
		maassim.Machine{Name: "theirs", Status: maas.Deployed, Owner: "tenant"},
		maassim.Machine{Name: "locked", Status: maas.Deployed, Locked: true},
		maassim.Machine{Name: "broken", Status: maas.Broken})
	for name, reason := range map[string]string{
		"theirs": "not_ours", "locked": "not_ours", "broken": "wrong_status", "absent": "not_found",
	} {
		s.fails(retry(release(name, nil)), reason, "")
		s.untouched(name)
	}
}

func TestASuccessorDoesNotReleaseTheNextInstallation(t *testing.T) {
	s := newSite(t, in(maas.Deployed))
	released := make(chan struct{})
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		answer, err := send(r)
		if r.Method == http.MethodPost { // hold back the response until the watcher has been stopped
			close(released)
			<-r.Context().Done()
		}
		return answer, err
	})
	stop := s.start()
	try := s.Open(within(forever, release(host, nil)))
	<-released
	stop()
	s.until(maas.Ready)
	require.NoError(t, s.operator.Deploy(t.Context(), s.machine(host).SystemID, maas.Image{}))
	s.until(maas.Deployed)
	s.config.HTTPClient = nil
	s.start()
	assert.Equal(t, "the machine was released, but is now Deployed", try.Result().Message)
	s.accepted(host, maassim.Writes{Released: 1, Deployed: 1})
}
