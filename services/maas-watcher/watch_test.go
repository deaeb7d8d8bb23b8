package maaswatcher_test

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

func (s *site) status(name string) api.Fact { return s.Fact(api.NounMachine, api.WhatStatus, name) }

// The watcher misses a status that begins and ends between two polls. So these tests hold the machine in each status until
// the watcher has published it.
func TestStatusIsPublishedWithNoRun(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	s.config.ListInterval = 2 * time.Minute
	s.start()
	assert.Equal(t, api.Fact{State: "Ready"}, s.status(host))
	s.maas.Inject(host, maassim.HangDeploying, 1)
	s.maas.Inject(host, maassim.FailReleasing, 1)
	require.NoError(t, s.operator.Deploy(t.Context(), s.machine(host).SystemID, maas.Image{}))
	assert.Equal(t, api.Fact{State: "Deploying", Previous: "Ready"}, s.status(host))
	require.NoError(t, s.operator.Release(t.Context(), s.machine(host).SystemID))
	failed := s.status(host)
	if failed.State == "Releasing" {
		failed = s.status(host)
	}
	assert.Equal(t, "Releasing failed", failed.State)
	assert.Equal(t, "Marking node failed - Node operation 'Releasing' timed out after 5 minutes.", failed.Message)

	require.NoError(t, s.maas.Add(maassim.Machine{Name: "silent", Status: maas.Deployed}))
	assert.Equal(t, api.Fact{State: "Deployed", Address: "127.18.0.3"}, s.status("silent.maas"), "it left no event")
}

func TestStatusIsAlsoPublishedUnderThePlansName(t *testing.T) {
	s := watched(t, maassim.Machine{Name: "kvm01", Status: maas.Ready})
	s.maas.Inject(host, maassim.HangDeploying, 1)
	s.Open(deploy("kvm01.dc2.example", nil))
	for name, sameAs := range map[string]string{"kvm01.dc2.example": "kvm01.maas", "kvm01.maas": ""} {
		assert.Equal(t, api.Fact{State: "Ready", SameAs: sameAs}, s.status(name))
		assert.Equal(t, api.Fact{State: "Deploying", Previous: "Ready", SameAs: sameAs}, s.status(name))
	}
}

func TestAnEventThatIsOvertakenIsNotLost(t *testing.T) {
	s := newSite(t, in(maas.Ready), maassim.Machine{Name: "quick", Status: maas.Ready})
	s.config.ListInterval = forever
	s.start()
	s.maas.Inject(host, maassim.HangDeploying, 1)
	s.status(host)
	s.maas.SetEventLag(time.Minute)
	require.NoError(t, s.operator.Deploy(t.Context(), s.machine(host).SystemID, maas.Image{}))
	s.maas.SetEventLag(0)
	require.NoError(t, s.operator.Deploy(t.Context(), s.machine("quick").SystemID, maas.Image{}))
	assert.Equal(t, "Deploying", s.status(host).State)
}

func TestAChangeThatLeavesNoEventIsFoundAtNoCostForTheOthers(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	s.maas.Inject(host, maassim.NoEvents, maassim.Always)
	s.maas.Inject(host, maassim.HangDeploying, 1)
	var onlyChanges atomic.Bool
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if onlyChanges.Load() && strings.HasSuffix(r.URL.Path, "/machines/") && !r.URL.Query().Has("not_status") {
			return nil, errors.New("too costly")
		}
		return send(r)
	})
	s.start()
	s.Open(within(forever, deploy(host, nil)))
	for s.status(host).State != "Deploying" {
		continue
	}
	onlyChanges.Store(true)
	require.NoError(t, s.operator.Release(t.Context(), s.machine(host).SystemID))
	assert.Equal(t, "Deploying", s.status(host).Previous)
}

func TestARenamedMachineIsAbsentUnderItsOldName(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	s.config.ListInterval = forever
	s.start()
	s.status(host)
	id := s.machine(host).SystemID
	require.NoError(t, s.operator.Update(t.Context(), id, maas.Description{Hostname: "cmp01"}))
	require.NoError(t, s.operator.Deploy(t.Context(), id, maas.Image{}))
	assert.Equal(t, api.Fact{State: "Absent", Previous: "Ready"}, s.status(host))
	assert.Contains(t, []string{"Deploying", "Deployed"}, s.status("cmp01.dc1.example").State)
}

func TestAnIdleWatcherKeepsToItsIntervals(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	s.config.EventsInterval, s.config.ListInterval = time.Minute, 4*time.Minute
	var queries atomic.Int64
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, "/events/") {
			queries.Add(1)
		}
		return send(r)
	})
	began := s.Clock.Now()
	s.start()
	for s.maas.Load().Lists < 2 {
		<-s.Clock.After(time.Second)
	}
	asked, passed := queries.Load(), s.Clock.Since(began)
	assert.GreaterOrEqual(t, passed, 4*time.Minute)
	assert.LessOrEqual(t, asked, int64(passed/time.Minute)+2)
}

func TestTheSourceFindsMachines(t *testing.T) {
	s := watched(t,
		maassim.Machine{Name: "kvm02", Status: maas.Ready, Zone: "east", Pool: "infra", Tags: []string{"kvm"}},
		maassim.Machine{Name: host, Status: maas.Deployed, Zone: "west", Pool: "infra", Tags: []string{"kvm", "ssd"}},
		maassim.Machine{Name: "cmp01", Zone: "west"})
	source := spec.Source.Source()
	found, err := s.Find(source, spec.Query{Pool: []string{"infra"}})
	require.NoError(t, err)
	assert.Equal(t, []api.Found{
		{Name: host, Address: "127.18.0.3", Labels: map[string]string{"zone": "west", "pool": "infra"}},
		{Name: "kvm02.maas", Labels: map[string]string{"zone": "east", "pool": "infra"}},
	}, found)
	for count, query := range []spec.Query{
		{Zone: []string{"east"}, Tags: []string{"ssd"}},
		{Tags: []string{"kvm", "ssd"}},
		{Zone: []string{"west"}},
		{},
	} {
		found, err := s.Find(source, query)
		require.NoError(t, err)
		assert.Len(t, found, count, query)
	}
	_, err = s.Find(source, spec.Query{Zone: []string{"north"}})
	assert.ErrorContains(t, err, "No such zone(s): north")
}
