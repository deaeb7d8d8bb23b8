package maaswatcher_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

func TestAFailedInstallersLogIsKeptUnlessTheStageHasNoLog(t *testing.T) {
	const log = "[failed] /tmp/install.log, of a machine that is Failed deployment\nexit code: 1\n" +
		"curtin: Installation started.\ncurtin: Installation failed with exception: no disk to install on\n"
	s := watched(t, in(maas.Ready))
	s.maas.Inject(host, maassim.FailDeployment, maassim.Always)
	first := s.Open(deploy(host, nil))
	assert.True(t, first.Result().HasText)
	assert.Equal(t, log, first.Text())

	second := s.Open(retry(deploy(host, nil)))
	second.Result()
	assert.Equal(t, log+log, second.Text(), "the log that the release discards, and that of the new installation")

	quiet := retry(deploy(host, nil))
	quiet.NoLog = true
	third := s.Open(quiet)
	result := third.Result()
	assert.Contains(t, result.Message, "/tmp/install.log failed")
	assert.NotContains(t, result.Message+result.Changes["release"].(string), "curtin")
	assert.Empty(t, third.Text())
}

func TestAFailedCommissioningScriptsOutputIsKept(t *testing.T) {
	s := watched(t, in(maas.New))
	s.maas.Inject(host, maassim.FailTesting, 1)
	opened := s.Open(bustest.Try{Action: spec.Wait.Action(), Target: host, Retry: true})
	assert.Equal(t, "testing_failed", opened.Result().Reason)
	assert.Contains(t, opened.Text(), "SMART overall-health self-assessment test result: FAILED\n")
}

func TestADeploymentThatTimesOutKeepsTheLogSoFarWithoutCredentials(t *testing.T) {
	s := newSite(t, in(maas.Ready))
	s.maas.Inject(host, maassim.HangDeploying, 1)
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if !strings.HasSuffix(r.URL.Path, "/results/current-installation/") {
			return send(r)
		}
		answer := httptest.NewRecorder()
		err := json.NewEncoder(answer).Encode(with{"results": []maas.Script{{
			Name: "/tmp/install.log", Status: 2, StatusName: "Passed",
			Output: []byte("{'token_secret': 'abc'}\nipmi --password abc\ninvalid token\nInstallation finished."),
		}}})
		return answer.Result(), err
	})
	s.start()
	try := deploy(host, nil)
	try.Timeout = 10 * time.Minute
	opened := s.Open(try)
	require.Equal(t, api.ReasonTimeout, opened.Result().Reason)
	assert.Equal(t, "[passed] /tmp/install.log, of a machine that is Deploying\n"+
		strings.Repeat("(a line that may hold a secret)\n", 2)+"invalid token\nInstallation finished.\n", opened.Text())
}
