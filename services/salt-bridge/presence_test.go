package saltbridge_test

import (
	"fmt"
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

func TestEachObstacleIsNamed(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Boot("pending")
	s.master.Reject("rejected")
	s.master.Add("rebuilt")
	s.master.Rebuild("rebuilt")
	s.master.Add("silent")
	s.master.Inject("silent", saltsim.DoesNotAnswer, saltsim.Always)

	failed(t, s.Do(briefly(registered("web"))), api.ReasonTimeout, "the master has no key for this minion after 2m")
	seeded := briefly(registered("vm"))
	seeded.Inputs = map[string]any{"fingerprint": "00:ff"}
	failed(t, s.Do(seeded), api.ReasonTimeout, "a stock cloud image gets Salt only with minion.install")
	failed(t, s.Do(briefly(registered("pending"))), "key_pending", "waiting to be accepted")
	failed(t, s.Do(accepting(registered("rejected"))), "key_rejected", "rejected")
	failed(t, s.Do(briefly(accepting(registered("rebuilt")))), "key_denied", "denied a second key")
	failed(t, s.Do(briefly(apply("pending", "ntp"))), "key_pending", "waiting to be accepted")
	failed(t, s.Do(reachable("rejected")), "key_rejected", "rejected")
	succeeded(t, s.Do(registered("silent")), "accepted")
	failed(t, s.Do(briefly(reachable("silent"))), api.ReasonTimeout, "does not answer")
	failed(t, s.Do(briefly(apply("silent", "ntp"))), api.ReasonTimeout, "does not answer")
}

func TestAcceptTakesOneKeyOnce(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Boot("db1")
	s.master.Boot("db10")
	assert.True(t, s.Do(accepting(registered("db1"))).Changed)
	assert.False(t, s.Do(accepting(registered("db1"))).Changed)
	succeeded(t, s.Do(reachable("db1")), "answers")
	failed(t, s.Do(briefly(registered("db10"))), "key_pending", "waiting to be accepted")
}

func TestAMinionThatCameUpDuringAnOutageSucceeds(t *testing.T) {
	s := start(t, saltsim.Config{})
	for _, try := range []bustest.Try{registered("web1"), reachable("web1")} {
		try.Timeout = -time.Minute
		assert.Equal(t, api.Succeeded, s.Do(try).Status)
	}
}

func TestEventsNeedNoRun(t *testing.T) {
	s := start(t, saltsim.Config{AutoAccept: true})
	expect := func(what, name string) { assert.Equal(t, what, s.Fact(api.NounMinion, what, name).State) }
	expect("registered", "web1")
	expect("reachable", "web1")

	s.master.Boot("db1")
	expect("registered", "db1")
	expect("reachable", "db1")
	s.master.Boot("db1")
	expect("reachable", "db1")
	s.master.Reject("db1")
	expect("unregistered", "db1")

	s.master.Inject("web1", saltsim.DoesNotAnswer, saltsim.Always)
	s.master.RestartAPI()
	s.master.Add("unannounced")
	expect("registered", "unannounced")
	expect("unreachable", "web1")
}

func TestNothingDependsOnTheEventStream(t *testing.T) {
	s := prepare(t, saltsim.Config{AutoAccept: true})
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		if strings.HasPrefix(request, "/events") {
			return nil, errDropped
		}
		return deliver()
	})
	s.startBridge()
	s.master.Inject("db1", saltsim.NeverRegisters, 1)
	s.master.Boot("db1")
	try := s.Open(registered("db1"))
	try.Progress("no key")
	s.master.Heal("db1")
	succeeded(t, try.Result(), "accepted")
	succeeded(t, s.Do(refresh("db1")), "fresh")
	succeeded(t, s.Do(apply("db1", "ntp")), "1 changed")
	s.Fact(api.NounMinion, api.WhatRegistered, "db1")
}

func TestWaitingMinionsShareTheirRequests(t *testing.T) {
	s := start(t, saltsim.Config{})
	began := s.Clock.Now()
	var tries []*bustest.Opened
	for i := range 200 {
		tries = append(tries, s.Open(briefly(reachable(fmt.Sprint("absent", i)))))
	}
	for _, try := range tries {
		failed(t, try.Result(), api.ReasonTimeout, "no key")
	}
	// Allow one ping and one key listing per second, plus the login and the event stream. A separate request for each minion
	// would make 40 per second.
	assert.LessOrEqual(t, s.master.Counts().Requests, 2*int(s.Clock.Since(began).Seconds()+1)+2)
}

func TestAMinionThatAnswersWithAnErrorIsNotCalledSilent(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.AnswersWithError, saltsim.Always)
	for _, try := range []bustest.Try{reachable("web1"), refresh("web1"), apply("web1", "ntp")} {
		opened := s.Open(briefly(try))
		failed(t, opened.Result(), "minion_error", "Minion in blackout mode")
		assert.Regexp(t, `^ERROR executing '.*': Minion in blackout mode\.\n$`, opened.Text())
	}
	_, err := s.Find(spec.ControlSource.Source(), "web1")
	assert.ErrorContains(t, err, "web1 answers with an error (ERROR executing 'pillar.item': Minion in blackout mode)")
}
