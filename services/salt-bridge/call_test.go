package saltbridge_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

func call(function string, args ...any) bustest.Try {
	return bustest.Try{
		Action: spec.Call.Action(), Target: "web1", With: map[string]any{"function": function, "args": args},
		Timeout: 24 * time.Hour,
	}
}

// publications records the body of the latest request that published a job.
func (s *site) publications() (latest *atomic.Value) {
	latest = new(atomic.Value)
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(request, "local_async") {
			latest.Store(request)
		}
		return deliver()
	})
	return latest
}

func TestACallsArgumentsStayAsWritten(t *testing.T) {
	s := start(t, saltsim.Config{})
	sent := s.publications()
	try := with(call("pkg.install", "007", json.Number("9007199254740993")), "kwargs", map[string]any{"tgt": "*"})
	result := s.Do(try)
	succeeded(t, result, "pkg.install returned code 0")
	assert.True(t, result.Changed)
	assert.Contains(t, sent.Load(), `"arg":["007",9007199254740993]`)
	assert.Contains(t, sent.Load(), `"kwarg":{"tgt":"*"},"tgt":["web1"]`)
}

func TestAReturnValueIsAnOutputOnlyOnRequest(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.SetReturn("web1", map[string]any{"password": "hunter2"})
	opened := s.Open(call("pillar.items"))
	result, err := json.Marshal(opened.Result())
	require.NoError(t, err)
	assert.NotContains(t, string(result), "hunter2")
	assert.Contains(t, opened.Text(), "password: hunter2")

	s.master.SetReturn("web1", false)
	asking := with(call("file.file_exists", "/run/reboot-required"), "output", true)
	assert.Equal(t, map[string]any{"value": false}, s.Do(asking).Outputs)
	for _, large := range []string{strings.Repeat("x", api.MaxOutputs), "VALUE_TRIMMED"} {
		s.master.SetReturn("web1", large)
		result := s.Do(asking)
		succeeded(t, result, "too large to be an output")
		assert.Empty(t, result.Outputs)
	}
}

func TestAFailedCallIsRepeatedByARetry(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.CallFails, 2)
	try := call("pkg.upgrade")
	try.Started = s.Clock.Now()
	first := s.Open(try)
	failed(t, first.Result(), "call_failed", "pkg.upgrade returned code 1: simulated failure (job ")
	try.Notes, try.NoLog = first.Notes(), true
	second := s.Open(try)
	failed(t, second.Result(), "call_failed", "pkg.upgrade returned code 1 (job ")
	try.Notes = second.Notes()
	succeeded(t, s.Do(try), "code 0")
}

func TestACallIsFoundAfterATakeoverAndNotRepeated(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.CallHangs, 1)
	try := s.Open(call("pkg.upgrade"))
	try.Progress("still running pkg.upgrade")
	s.stop()
	s.master.Heal("web1")
	s.master.Boot("web1")
	s.startBridge()
	succeeded(t, try.Result(), "code 0")
	assert.Equal(t, 1, s.master.Counts().Called["web1"])
}

func TestALostCallHasAnUnknownOutcome(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Inject("web1", saltsim.CallHangs, 1)
	s.rebootOnceSent(1)
	result := s.Do(call("pkg.upgrade"))
	failed(t, result, api.ReasonOutcomeUnknown, "may have restarted")
	assert.NotContains(t, result.Message, "resend")
	assert.Equal(t, 1, s.master.Counts().Published)
}

func TestARetryFollowsARunningCallOnlyIfItAsksForTheSame(t *testing.T) {
	for name, c := range map[string]struct {
		progress string
		calls    int
	}{"vim": {"still running", 1}, "emacs": {"busy with pkg.install", 2}} {
		s := start(t, saltsim.Config{})
		s.master.Inject("web1", saltsim.CallHangs, 1)
		first := s.Open(briefly(call("pkg.install", "vim")))
		failed(t, first.Result(), api.ReasonTimeout, "still running")
		again := call("pkg.install", name)
		again.Notes = first.Notes()
		retry := s.Open(again)
		retry.Progress(c.progress)
		s.master.Heal("web1")
		succeeded(t, retry.Result(), "code 0")
		assert.Equal(t, c.calls, s.master.Counts().Called["web1"], name)
	}
}

func TestACheckCallsNothingAndRebootsNothing(t *testing.T) {
	s := start(t, saltsim.Config{})
	assert.Equal(t, api.ReasonUnchecked, s.Do(checking(call("pkg.upgrade"))).Reason)
	result := s.Do(checking(reboot()))
	succeeded(t, result, "would reboot")
	assert.True(t, result.Changed)
	assert.Zero(t, s.master.Counts().Published)
}

func TestOnlyAllowedFunctionsAreCalled(t *testing.T) {
	s := prepare(t, saltsim.Config{})
	require.NoError(t, s.policy.Limit(allow.Functions, "pkg.*"))
	s.startBridge()
	for _, try := range []bustest.Try{
		call("cmd.run"), checking(call("cmd.run")), call("PKG.upgrade"), with(reboot(), "command", []string{"reboot"}),
	} {
		failed(t, s.Do(try), api.ReasonInvalid, "is not in allow.functions")
	}
	failed(t, s.Do(call("pkg.upgrade,cmd.run")), api.ReasonInvalid, "one function")
	assert.Zero(t, s.master.Counts().Published)
	succeeded(t, s.Do(call("pkg.upgrade")), "code 0")
	succeeded(t, s.Do(reboot()), "rebooted")
}

func TestAHighstate(t *testing.T) {
	s := start(t, saltsim.Config{})
	sent := s.publications()
	try := bustest.Try{Action: spec.Highstate.Action(), Target: "web1"}
	succeeded(t, s.Do(checking(try)), "1 of 1 state would change")
	assert.Contains(t, sent.Load(), `"kwarg":{"queue":false,"test":true}`)
	succeeded(t, s.Do(with(with(try, "saltenv", "dev"), "pillarenv", "qa")), "1 state succeeded, 1 changed")
	assert.Contains(t, sent.Load(), `"kwarg":{"pillarenv":"qa","queue":false,"saltenv":"dev"}`)
	failed(t, s.Do(with(try, "exclude", []string{saltsim.TopState})), "state_error", "the highstate rendered to no states")
}
