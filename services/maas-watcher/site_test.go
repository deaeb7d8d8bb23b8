package maaswatcher_test

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

const (
	host     = "kvm01.dc1.example"
	mac      = "52:54:00:ab:00:01"
	password = "correct-horse"
	forever  = 10_000 * time.Hour
)

type with = map[string]any

// site is the test fixture: a message bus and a simulated MAAS. operator is a second MAAS client, with which a test
// changes machines without muster.
type site struct {
	*bustest.Bus
	t        *testing.T
	maas     *maassim.MAAS
	operator *maas.Client
	config   maaswatcher.Config
	passed   int // how many of the host's status changes site.until has already seen
}

func newSite(t *testing.T, machines ...maassim.Machine) *site {
	t.Helper()
	return siteWith(t, func(*maassim.Config) {}, machines...)
}

// siteWith is like newSite, but first calls change on the simulator's configuration.
func siteWith(t *testing.T, change func(*maassim.Config), machines ...maassim.Machine) *site {
	t.Helper()
	s := &site{Bus: bustest.Start(t), t: t}
	cfg := maassim.Config{
		Clock: s.Clock, Commission: 30 * time.Second, Deploy: time.Minute,
		Subnets: []maas.Subnet{
			{ID: 2, Name: "front", CIDR: "192.0.2.0/24", Gateway: "192.0.2.1"}, {ID: 3, Name: "back", CIDR: "203.0.113.0/24"},
		},
		Domains: []string{"dc1.example"}, Series: []string{"focal", "jammy"},
	}
	change(&cfg)
	var err error
	s.maas, err = maassim.New(cfg)
	require.NoError(t, err)
	t.Cleanup(s.maas.Close)
	for _, m := range machines {
		require.NoError(t, s.maas.Add(m))
	}
	s.operator, err = maas.NewClient(maas.Config{URL: s.maas.URL, APIKey: s.maas.APIKey})
	require.NoError(t, err)
	s.config = maaswatcher.Config{
		Worker:   s.Worker(),
		Settings: spec.Settings{URL: s.maas.URL, APIKey: s.maas.APIKey},
	}
	s.config.Worker.Secrets = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(s.config.Worker.Secrets, "bmc"), []byte(password+"\r\n"), 0o600))
	return s
}

// watched returns a new site with the watcher already started.
func watched(t *testing.T, machines ...maassim.Machine) *site {
	t.Helper()
	s := newSite(t, machines...)
	s.start()
	return s
}

func (s *site) start() (stop func()) {
	cfg := s.config
	return s.Go(func(ctx context.Context) error { return maaswatcher.Run(ctx, cfg) })
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// intercept sends every MAAS request through f. It affects only watchers that are started afterwards.
func (s *site) intercept(f func(r *http.Request, send roundTripper) (*http.Response, error)) {
	network := &http.Transport{}
	s.t.Cleanup(network.CloseIdleConnections)
	s.config.HTTPClient = &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		return f(r, network.RoundTrip)
	})}
}

func (s *site) machine(name string) maas.Machine {
	m, _ := s.maas.Record(name)
	return m
}

// until lets simulated time pass until the host has entered a status, however briefly.
func (s *site) until(status maas.Status) {
	for !slices.ContainsFunc(s.maas.Changes(host)[s.passed:], func(c maassim.Change) bool { return c.To == status }) {
		<-s.Clock.After(time.Second)
	}
	for s.passed++; s.maas.Changes(host)[s.passed-1].To != status; {
		s.passed++
	}
}

func (s *site) succeeds(try bustest.Try) api.Result {
	s.t.Helper()
	result := s.Do(try)
	require.Equal(s.t, api.Succeeded, result.Status, result.Message)
	return result
}

func (s *site) fails(try bustest.Try, reason, message string) api.Result {
	s.t.Helper()
	result := s.Do(try)
	require.Equal(s.t, api.Failed, result.Status, result.Message)
	assert.Equal(s.t, reason, result.Reason, result.Message)
	assert.Contains(s.t, result.Message, message)
	return result
}

func (s *site) accepted(name string, want maassim.Writes) {
	s.t.Helper()
	assert.Equal(s.t, want, s.maas.Counts(name).Writes, name)
}

func (s *site) untouched(name string) {
	s.t.Helper()
	assert.Zero(s.t, s.maas.Counts(name), name)
}

func in(status maas.Status) maassim.Machine {
	return maassim.Machine{Name: host, Status: status, MACs: []string{mac}}
}

func enlist(name string, more with) bustest.Try {
	params := with{"pxe_interface_mac": []string{"52-54-00-AB-00-01"}, "power_parameters": with{
		"power_type": "ipmi", "power_address": "192.0.2.7", "power_password": with{"secret": "bmc"},
	}}
	for key, value := range more {
		params[key] = value
	}
	return bustest.Try{Action: spec.Enlist.Action(), Target: name, With: params}
}

func wait(name string, params with) bustest.Try {
	return bustest.Try{Action: spec.Wait.Action(), Target: name, With: params}
}

func deploy(name string, params with) bustest.Try {
	return bustest.Try{Action: spec.Deploy.Action(), Target: name, With: params}
}

func configure(name string, params with) bustest.Try {
	return bustest.Try{Action: spec.Configure.Action(), Target: name, With: params}
}

func release(name string, params with) bustest.Try {
	return bustest.Try{Action: spec.Release.Action(), Target: name, With: params}
}

// among attaches a one-stage plan to try, and returns try. The stage has try's target, and the targets of the tries in
// others.
func (s *site) among(try bustest.Try, others ...bustest.Try) bustest.Try {
	try.Plan = &plan.Plan{Stages: []plan.Stage{{Name: "stage", Action: try.Action.Name}}}
	for i, each := range append(others, try) {
		var params action.Params
		text, err := json.Marshal(each.With)
		require.NoError(s.t, err)
		require.NoError(s.t, json.Unmarshal(text, &params))
		target := plan.Target{Name: each.Target, With: map[string]action.Params{"stage": params}}
		try.Plan.Targets = append(try.Plan.Targets, target)
		try.Plan.Stages[0].Targets = append(try.Plan.Stages[0].Targets, i)
	}
	return try
}

// after attaches a two-stage plan to try, and returns try. The first stage runs the action of the try earlier, and the
// second stage runs try's own action.
func (s *site) after(earlier, try bustest.Try) bustest.Try {
	first := s.among(earlier).Plan
	try = s.among(try)
	first.Stages[0].Name, first.Stages[0].With = "earlier", first.Targets[0].With["stage"]
	try.Plan.Stages[0].After = []int{0}
	try.Plan.Stages = append(first.Stages, try.Plan.Stages...)
	return try
}

func retry(try bustest.Try) bustest.Try {
	try.Retry = true
	return try
}

func check(try bustest.Try) bustest.Try {
	try.Check = true
	return try
}

func within(timeout time.Duration, try bustest.Try) bustest.Try {
	try.Timeout = timeout
	return try
}
