package saltbridge_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/worker"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// site is the test fixture: a message bus, a simulated Salt master with the minion web1, and a bridge between them.
type site struct {
	*bustest.Bus
	master   *saltsim.Master
	stop     func()
	classify bool
	policy   allow.Policy
	onTry    func(*worker.Task)
	// network, if set, intercepts each request from the bridge to the master.
	network atomic.Pointer[network]
}

// network intercepts a request. request holds its path and body, and deliver sends it to the master.
type network func(request string, deliver func() (*http.Response, error)) (*http.Response, error)

var errDropped = errors.New("connection dropped")

func start(t *testing.T, cfg saltsim.Config) *site {
	s := prepare(t, cfg)
	s.startBridge()
	return s
}

func prepare(t *testing.T, cfg saltsim.Config) *site { return prepareOn(t, cfg, nil) }

// prepareOn sets up a site without starting the bridge. If clock is nil, the site uses the bus's simulated clock.
func prepareOn(t testing.TB, cfg saltsim.Config, clock clockwork.Clock) *site {
	s := &site{Bus: bustest.Start(t)}
	if clock != nil {
		s.Clock = clock
	}
	cfg.Clock = s.Clock
	var err error
	s.master, err = saltsim.New(cfg)
	require.NoError(t, err)
	t.Cleanup(s.master.Close)
	s.master.Add("web1")
	return s
}

func (s *site) startBridge() {
	m, cfg := s.master, s.Worker()
	cfg.Holder, cfg.Allow = "only", s.policy.Check
	if onTry := s.onTry; onTry != nil {
		cfg.OnTry = func(t *worker.Task) error {
			onTry(t)
			return nil
		}
	}
	s.stop = s.Go(func(ctx context.Context) error {
		return saltbridge.Run(ctx, saltbridge.Config{
			Worker: cfg, HTTPClient: &http.Client{Transport: s},
			Settings: spec.Settings{URL: m.URL, Username: m.Username, Password: m.Password, EAuth: m.EAuth, Classify: s.classify},
		})
	})
}

func (s *site) through(n network) { s.network.Store(&n) }

func (s *site) RoundTrip(r *http.Request) (*http.Response, error) {
	deliver := func() (*http.Response, error) { return http.DefaultTransport.RoundTrip(r) }
	n := s.network.Load()
	if n == nil {
		return deliver()
	}
	body, _ := r.GetBody()
	request := bytes.NewBufferString(r.URL.Path + " ")
	_, _ = io.Copy(request, body)
	return (*n)(request.String(), deliver)
}

// forbid makes every call of a Salt function fail with 401 Unauthorized.
func (s *site) forbid(function string) {
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(request, function) {
			return &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody}, nil
		}
		return deliver()
	})
}

// loseAnswer delivers a request to the master, but drops the response.
func loseAnswer(deliver func() (*http.Response, error)) (*http.Response, error) {
	if resp, err := deliver(); err == nil {
		resp.Body.Close()
	}
	return nil, errDropped
}

func registered(target string) bustest.Try {
	return bustest.Try{Action: spec.Registered.Action(), Target: target}
}

func reachable(target string) bustest.Try {
	return bustest.Try{Action: spec.Reachable.Action(), Target: target}
}

func refresh(target string) bustest.Try {
	return bustest.Try{Action: spec.Refresh.Action(), Target: target}
}

func apply(target string, states ...string) bustest.Try {
	return bustest.Try{
		Action: spec.State.Action(), Target: target, With: map[string]any{"states": states}, Timeout: 24 * time.Hour,
	}
}

func keyAbsent(target string) bustest.Try {
	return bustest.Try{Action: spec.KeyAbsent.Action(), Target: target}
}

func with(try bustest.Try, key string, value any) bustest.Try {
	params := map[string]any{key: value}
	maps.Copy(params, try.With)
	try.With = params
	return try
}

func accepting(try bustest.Try) bustest.Try { return with(try, "accept", true) }

func briefly(try bustest.Try) bustest.Try {
	try.Timeout = 2 * time.Minute
	return try
}

func checking(try bustest.Try) bustest.Try {
	try.Check = true
	return try
}

func succeeded(t *testing.T, result api.Result, message string) {
	t.Helper()
	assert.Equal(t, api.Succeeded, result.Status)
	assert.Contains(t, result.Message, message)
}

func failed(t *testing.T, result api.Result, reason, message string) {
	t.Helper()
	assert.Equal(t, api.Failed, result.Status)
	assert.Equal(t, reason, result.Reason)
	assert.Contains(t, result.Message, message)
}

func TestUnusableSettingsEndRunAtOnce(t *testing.T) {
	noScheme := saltbridge.Config{Settings: spec.Settings{URL: "salt:8000"}}
	assert.ErrorContains(t, saltbridge.Run(t.Context(), noScheme), "URL must look like")
}

func TestAMasterThatCannotBeAskedIsNotAMissingMinion(t *testing.T) {
	s := prepare(t, saltsim.Config{})
	s.through(func(string, func() (*http.Response, error)) (*http.Response, error) { return nil, errDropped })
	s.startBridge()
	for _, try := range []bustest.Try{registered("web1"), reachable("web1"), refresh("web1"), apply("web1", "ntp")} {
		failed(t, s.Do(briefly(try)), api.ReasonUnreachable, "connection dropped")
	}
}

func TestASourceOutlastsALostAnswerButNotAnAbsentMaster(t *testing.T) {
	s := start(t, saltsim.Config{})
	var toLose atomic.Int32
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		if strings.Contains(request, "compound") && toLose.Add(-1) >= 0 {
			return loseAnswer(deliver)
		}
		return deliver()
	})
	toLose.Store(2)
	found, err := s.Find(spec.Source.Source(), "web*")
	require.NoError(t, err)
	assert.Equal(t, []api.Found{{Name: "web1"}}, found)

	toLose.Store(100)
	_, err = s.Find(spec.Source.Source(), "web*")
	assert.ErrorContains(t, err, "connection dropped")
	_, err = s.Find(spec.Source.Source(), " ")
	assert.ErrorContains(t, err, "needs a compound target")
}

func TestDoctor(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Reject("old")
	examine := func() (finding *api.Finding) {
		require.Eventually(t, func() bool {
			var err error
			finding, err = bus.Request[api.Finding](t.Context(), s.Conn, api.DoctorSubject("salt-bridge"), struct{}{})
			return err == nil
		}, 3*time.Minute, 10*time.Millisecond)
		return finding
	}
	assert.Equal(t, &api.Finding{Service: "salt-bridge", OK: true, Message: "1 of 2 keys accepted"}, examine())
	s.forbid("pillar.keys")
	assert.Equal(t, &api.Finding{
		Service: "salt-bridge", OK: true,
		Message: "1 of 2 keys accepted; muster may not call pillar.keys, needed only for the sources",
	}, examine())
	s.forbid("cmd.run_all")
	assert.Equal(t, &api.Finding{
		Service: "salt-bridge", OK: true,
		Message: "1 of 2 keys accepted; muster may not call cmd.run_all, needed only for salt.reboot",
	}, examine())
	s.forbid("state.sls")
	assert.Equal(t, &api.Finding{
		Service: "salt-bridge", Message: "muster may not call state.sls; add the permissions to the master's external_auth",
	}, examine())
	assert.Zero(t, s.master.Counts().Published)
	s.through(func(string, func() (*http.Response, error)) (*http.Response, error) { return nil, errDropped })
	assert.Contains(t, examine().Message, "connection dropped; check MUSTER_SALT_URL")
}

func TestCheckWritesNothing(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.master.Reject("old")
	s.master.Boot("new")
	waiting := s.Open(registered("new"))
	waiting.Progress("waiting to be accepted")
	waiting.Close()

	assert.Equal(t, map[string]any{"key": "accepted"}, s.Do(checking(accepting(registered("new")))).Changes)
	succeeded(t, s.Do(checking(registered("new"))), "would wait: the minion's key is still waiting")
	assert.Equal(t, "key_rejected", s.Do(checking(registered("old"))).Reason)
	assert.Equal(t, api.ReasonUnchecked, s.Do(checking(refresh("web1"))).Reason)
	succeeded(t, s.Do(checking(apply("web1", "ntp"))), "1 of 1 state would change")
	assert.Empty(t, s.master.Counts().Applied)
	assert.Empty(t, s.master.Counts().Refreshed)
}
