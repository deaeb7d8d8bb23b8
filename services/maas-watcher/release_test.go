package maaswatcher_test

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/internal/sim/maassim"
	"github.com/muster-fleet/muster/pkg/api"
)

func (s *site) path(name string) (statuses []maas.Status) {
	for _, change := range s.maas.Changes(name) {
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
	assert.Equal(t, []maas.Status{maas.DiskErasing, maas.Releasing, maas.Ready}, s.path(host))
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
		s.path(host))
	assert.False(t, s.succeeds(erase).Changed)

	s.succeeds(deploy(host, nil))
	s.succeeds(release(host, nil))
	assert.True(t, s.succeeds(erase).Changed, "the erasure before the last installation does not count")
}

func TestAnErasureThatMAASWouldOverruleIsRefused(t *testing.T) {
	s := newSite(t, in(maas.Deployed))
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		for asked, body := range map[string]string{"version/": `{"version": "3.5.13"}`, "erasing_on_release": "true"} {
			if strings.Contains(r.URL.String(), asked) {
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, nil
			}
		}
		return send(r)
	})
	s.start()
	s.fails(release(host, with{"erase": true, "secure_erase": false}), "refused", "quick_erase false, secure_erase true")
	s.untouched(host)
	s.succeeds(release(host, with{"erase": true, "secure_erase": true}))
}

func TestAFailedErasureIsRepeatedAndNeverSkipped(t *testing.T) {
	s := watched(t, in(maas.Deployed))
	s.maas.Inject(host, maassim.FailErasing, 1)
	s.maas.Inject(host, maassim.LoseAnswer, 1)
	s.fails(release(host, with{"erase": true}), "release_failed", "Failed disk erasing: Failed to erase disks")
	s.succeeds(release(host, nil))
	assert.Equal(t, []maas.Status{maas.DiskErasing, maas.FailedDiskErasing, maas.DiskErasing, maas.Releasing, maas.Ready},
		s.path(host))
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
		if r.Method == http.MethodPost { // the watcher learns nothing more before it is stopped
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
	assert.Equal(t, "released, and now Deployed", try.Result().Message)
	s.accepted(host, maassim.Writes{Released: 1, Deployed: 1})
}
