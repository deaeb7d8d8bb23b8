package dashboard_test

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/dashboard"
	"github.com/muster-fleet/muster/services/dashboard/internal/board"
)

type site struct {
	*bustest.Bus
	t   *testing.T
	url string
}

func start(t *testing.T, cfg dashboard.Config) *site {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s := &site{bustest.Start(t), t, "http://" + listener.Addr().String()}
	if cfg.Password == "" {
		cfg.Password, s.url = "sesame", "http://anyone:sesame@"+listener.Addr().String()
	}
	cfg.Conn, cfg.Listener = s.Conn, listener
	s.Go(func(ctx context.Context) error { return dashboard.Run(ctx, cfg) })
	return s
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (s *site) get(path string, edits ...func(*http.Request)) answer {
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+path, nil)
	require.NoError(s.t, err)
	for _, edit := range edits {
		edit(request)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return answer{response.StatusCode, response.Header, string(body)}
}

func (s *site) publish(subject string, body any) {
	data, err := json.Marshal(body)
	require.NoError(s.t, err)
	_, err = s.JS.Publish(s.t.Context(), subject, data)
	require.NoError(s.t, err)
}

func TestOnlyItsOwnNamesAreAnswered(t *testing.T) {
	s := start(t, dashboard.Config{Hosts: []string{"muster.dc1.example"}})
	for host, status := range map[string]int{
		"localhost:9000": 200, "127.0.0.1": 200, "[::1]:4280": 200, "MUSTER.dc1.example.:443": 200,
		"other.example": 403, "localhost.other.example": 403, "127.0.0.1.other.example": 403, "192.0.2.7:4280": 403,
	} {
		for _, path := range []string{"/", "/data/history?host=a"} {
			assert.Equal(t, status, s.get(path, func(r *http.Request) { r.Host = host }).status, "%s%s", host, path)
		}
	}
}

func TestAPasswordIsAskedForEverything(t *testing.T) {
	s := start(t, dashboard.Config{Password: "pass:wörd"})
	as := func(password string) func(*http.Request) {
		return func(r *http.Request) { r.SetBasicAuth("anyone", password) }
	}
	for _, path := range []string{"/", "/main.js", "/data/history?host=a"} {
		assert.Contains(t, s.get(path).header.Get("WWW-Authenticate"), "Basic", path)
		assert.Equal(t, 401, s.get(path).status, path)
		for password, status := range map[string]int{"": 401, "pass": 401, "pass:wörd": 200} {
			assert.Equal(t, status, s.get(path, as(password)).status, path)
		}
	}
}

func TestBeyondLoopbackThePasswordMustBeSet(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		_, err := dashboard.Listen(&settings.Settings{}, address, "")
		assert.ErrorContains(t, err, "set MUSTER_DASHBOARD_PASSWORD", address)
	}
	_, err := dashboard.Listen(&settings.Settings{}, "4280", "")
	assert.ErrorContains(t, err, "needs a host:port")
}

func TestItDoesNotRunWithoutAPassword(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	assert.ErrorContains(t, dashboard.Run(t.Context(), dashboard.Config{Listener: listener}), "needs a password")
}

func TestThePageIsFencedInAndTakesNoWrites(t *testing.T) {
	s := start(t, dashboard.Config{})
	policy := s.get("/").header.Get("Content-Security-Policy")
	assert.Contains(t, policy, "default-src 'none'")
	assert.NotRegexp(t, `unsafe|\*|https?:|data:`, policy)
	assert.Equal(t, 405, s.get("/data/runs", func(r *http.Request) { r.Method = http.MethodPost }).status)
}

func TestAHistoryIsOneHostsOwn(t *testing.T) {
	s := start(t, dashboard.Config{})
	for _, run := range []string{"one", "two"} {
		for _, host := range []string{"kvm01", "kvm01.dc1", "dc1"} {
			record := api.Record{Run: run, Kind: api.KindNote, Stage: "ready", Target: host, Message: run + " " + host}
			s.publish(record.Subject(), record)
		}
	}
	for noun, state := range map[string]string{api.NounMachine: "Ready", api.NounCustom: "anyone may say this"} {
		s.publish(api.EventSubject(noun, api.WhatStatus, "kvm01"), api.Event[api.Fact]{Data: api.Fact{State: state}})
	}
	told := func(query string) (lines []string) {
		var history board.History
		require.NoError(t, json.Unmarshal([]byte(s.get("/data/history?"+query).body), &history))
		for _, record := range history.Records {
			lines = append(lines, record.Message)
		}
		for _, fact := range history.Facts {
			lines = append(lines, fact.State)
		}
		return lines
	}
	assert.Equal(t, []string{"two kvm01", "Ready"}, told("run=two&host=kvm01"))
	assert.Equal(t, []string{"one kvm01.dc1", "two kvm01.dc1"}, told("host=kvm01.dc1"))
	assert.Empty(t, told("host=unknown"))

	for _, wild := range []string{"*", ">", "a b", "a..b"} {
		wild = url.QueryEscape(wild)
		for _, path := range []string{"history?host=" + wild, "history?host=a&run=" + wild, "run?run=" + wild} {
			assert.Equal(t, 400, s.get("/data/"+path).status, path)
		}
	}
}

func TestWithoutNATSItSaysSo(t *testing.T) {
	s := start(t, dashboard.Config{})
	s.Conn.Close()
	for _, path := range []string{"runs", "fleet", "run?run=a", "history?host=a"} {
		got := s.get("/data/" + path)
		assert.Equal(t, 503, got.status, path)
		assert.Contains(t, got.body, "cannot reach NATS", path)
	}
}
