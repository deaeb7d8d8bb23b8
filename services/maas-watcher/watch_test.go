package maaswatcher_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/bustest"
	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/internal/sim/maassim"
	"github.com/muster-fleet/muster/pkg/api"
)

func (s *site) status(name string) api.Fact { return s.Fact(api.NounMachine, api.WhatStatus, name) }

func TestStatusIsPublishedWithNoRun(t *testing.T) {
	s := watched(t, in(maas.Ready))
	assert.Equal(t, api.Fact{State: "Ready"}, s.status(host))
	s.maas.Inject(host, maassim.FailDeployment, 1)
	require.NoError(t, s.operator.Deploy(t.Context(), s.machine(host).SystemID, maas.Image{}))
	assert.Equal(t, api.Fact{State: "Deploying", Previous: "Ready"}, s.status(host))
	assert.Equal(t, api.Fact{
		State: "Failed deployment", Previous: "Deploying",
		Message: "Marking node failed - Installation failed (refer to the installation log for more information).",
	}, s.status(host))

	require.NoError(t, s.maas.Add(maassim.Machine{Name: "silent", Status: maas.Deployed}))
	assert.Equal(t, api.Fact{State: "Deployed", Address: "198.18.0.3"}, s.status("silent.maas"), "it left no event")
}

func TestStatusIsAlsoPublishedUnderThePlansName(t *testing.T) {
	s := watched(t, maassim.Machine{Name: "kvm01", Status: maas.Ready})
	s.succeeds(deploy(host, nil))
	for _, name := range []string{host, "kvm01.maas"} {
		for _, want := range []string{"Ready", "Deploying", "Deployed"} {
			assert.Equal(t, want, s.status(name).State, name)
		}
	}
}

func TestAnEventThatIsOvertakenIsNotLost(t *testing.T) {
	s := watched(t, in(maas.Ready), maassim.Machine{Name: "quick", Status: maas.Ready})
	s.maas.Inject(host, maassim.HangDeploying, 1)
	s.status(host)
	began := s.Clock.Now()
	s.maas.SetEventLag(time.Minute)
	require.NoError(t, s.operator.Deploy(t.Context(), s.machine(host).SystemID, maas.Image{}))
	s.maas.SetEventLag(0)
	require.NoError(t, s.operator.Deploy(t.Context(), s.machine("quick").SystemID, maas.Image{}))
	assert.Equal(t, "Deploying", s.status(host).State)
	assert.Less(t, s.Clock.Since(began), 10*time.Minute, "it must not take the next list of the whole fleet")
}

func TestAWaitNeedsNoEvents(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, "/events/") {
			return nil, errors.New("no events today")
		}
		return send(r)
	})
	s.start()
	s.status(host)
	<-s.Clock.After(time.Second)
	began := s.Clock.Now()
	s.succeeds(deploy(host, nil))
	assert.Less(t, s.Clock.Since(began), 10*time.Minute)
}

func TestThoseWhoWaitShareTheirQueries(t *testing.T) {
	const machines, minutes = 100, 10
	s := newSite(t)
	var tries []*bustest.Opened
	for i := range machines {
		name := fmt.Sprint("cmp", i)
		s.maas.Inject(name, maassim.HangCommissioning, 1)
		require.NoError(t, s.maas.Add(maassim.Machine{Name: name, Status: maas.Commissioning}))
		tries = append(tries, s.Open(wait(name, nil)))
	}
	s.start()
	for _, try := range tries {
		try.Progress("still Commissioning")
	}
	before, began := s.maas.Load(), s.Clock.Now()
	<-s.Clock.After(minutes * time.Minute)
	after, passed := s.maas.Load(), int(s.Clock.Since(began).Minutes())
	assert.LessOrEqual(t, after.Lists-before.Lists, 2*passed)
	assert.LessOrEqual(t, after.Records-before.Records, machines*passed)
}
