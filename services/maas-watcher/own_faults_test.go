package maaswatcher_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestAStopWaitsForADeploymentThatASuccessorCannotAskAbout(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	stop := s.start()
	try := s.Open(within(24*time.Hour, deploy(host, nil)))
	s.until(maas.Deploying)
	stop()
	try.Stop()
	s.maas.SetDown(true)
	s.start()
	try.Progress("MAAS answered 502")
	s.maas.SetDown(false)
	assert.Equal(t, api.Succeeded, try.Result().Status)
	s.accepted(host, maassim.Writes{Deployed: 1})
}

func TestASkewedWatcherKnowsWhichDeploymentIsItsOwn(t *testing.T) {
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		s := newSite(t, in(maas.Ready))
		s.config.Worker.Clock = bustest.Skewed(s.Clock, skew)
		s.start()
		s.maas.Inject(host, maassim.LoseAnswer, maassim.Always)
		s.maas.Inject(host, maassim.FailDeployment, 2)
		s.fails(within(24*time.Hour, deploy(host, nil)), "deployment_failed", "")
		s.fails(within(24*time.Hour, retry(deploy(host, nil))), "deployment_failed", "")
		s.succeeds(within(24*time.Hour, retry(deploy(host, nil))))
		s.accepted(host, maassim.Writes{Deployed: 3, Released: 2})
	}
}

func TestAPanicInASharedReadFailsOnlyTheTriesThatWaitForIt(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	var mended atomic.Bool
	s.config.Worker.Log = zerolog.Nop()
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if !mended.Load() {
			panic("in a read")
		}
		return send(r)
	})
	s.start()
	s.fails(wait(host, nil), api.ReasonWorkerFault, "panic: in a read")
	mended.Store(true)
	s.succeeds(wait(host, nil))
}
