package salt_test

import (
	"context"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
)

func connect(t *testing.T, cfg salt.Config) *salt.Client {
	c, err := salt.New(cfg)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// answer returns a fake salt-api. It accepts any login, and responds to every other request with body.
func answer(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/login" {
			_, _ = io.WriteString(w, `{"return": [{"token": "abc"}]}`)
			return
		}
		_, _ = io.WriteString(w, body)
	}
}

func serve(t *testing.T, handler http.HandlerFunc) *salt.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return connect(t, salt.Config{URL: server.URL + "/", Username: "muster", Password: "hunter2"})
}

func TestUnusableConfigurations(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty.pem")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	for want, cfg := range map[string]salt.Config{
		"must look like":               {URL: "salt.example:8000"},
		"must not contain credentials": {URL: "https://muster:hunter2@salt.example"},
		"needs a username":             {URL: "https://salt.example"},
		"no PEM certificate":           {URL: "https://salt.example", Username: "muster", Password: "hunter2", CAFile: empty},
	} {
		_, err := salt.New(cfg)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestCallersShareALoginAndItsRenewal(t *testing.T) {
	m, err := saltsim.New(saltsim.Config{})
	require.NoError(t, err)
	defer m.Close()
	m.Add("web1")
	c := connect(t, salt.Config{URL: m.URL, Username: m.Username, Password: m.Password, EAuth: m.EAuth})
	for logins := 1; logins <= 2; logins++ {
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() {
				keys, err := c.Keys(t.Context())
				assert.NoError(t, err)
				assert.Equal(t, map[string]salt.Key{"web1": {Accepted: true}}, keys)
			})
		}
		callers.Wait()
		assert.Equal(t, logins, m.Counts().Logins)
		m.RestartAPI()
	}

	_, err = connect(t, salt.Config{URL: m.URL, Username: m.Username, Password: "hunter2"}).Keys(t.Context())
	assert.EqualError(t, err, "ask salt-api for key.list_all: log in as muster with eauth pam: 401 Unauthorized")
}

func TestPrivateCA(t *testing.T) {
	server := httptest.NewTLSServer(answer(`{"return": [{}]}`))
	defer server.Close()
	cfg := salt.Config{URL: server.URL, Username: "muster", Password: "hunter2"}
	_, err := connect(t, cfg).Ping(t.Context(), "web1")
	require.ErrorContains(t, err, "certificate")

	text := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	cfg.CAFile = filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(cfg.CAFile, []byte("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")), 0o600))
	_, err = connect(t, cfg).Ping(t.Context(), "web1")
	assert.NoError(t, err)
}

func TestARedirectIsNotFollowed(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/login", r.URL.Path)
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	})
	_, err := c.Keys(t.Context())
	assert.ErrorContains(t, err, "307")
}

func TestNoNameIsAGlob(t *testing.T) {
	c := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	for _, id := range []string{"", "*", "web?", "web[12]", "web1,web2"} {
		_, accept := c.Accept(t.Context(), "web1", id)
		_, remove := c.Delete(t.Context(), id)
		_, finger := c.Fingerprints(t.Context(), id)
		for _, err := range []error{accept, remove, finger} {
			assert.ErrorContains(t, err, "not a valid minion id")
		}
	}
}

func TestSilenceInEveryFormIsToldFromAnError(t *testing.T) {
	c := serve(t, answer(`{"return": [{"up": true, "old": false, "new": "Minion did not return.", "odd": null,
		"refusing": "'test.ping' is not available.", "verbose": {"password": "hunter2"},
		"raising": "The minion function caused an exception: Traceback (most recent call last):\n  File x\nOSError: hunter2"}]}`))
	answers, err := c.Ping(t.Context(), "up", "old", "new", "odd", "absent", "refusing", "verbose", "raising")
	require.NoError(t, err)
	assert.Equal(t, map[string]bool{"up": true}, answers.Values)
	texts := map[string]string{}
	for id, answer := range answers.Errors {
		texts[id] = answer.Text()
	}
	assert.Equal(t, map[string]string{
		"refusing": "'test.ping' is not available", "raising": "The minion function caused an exception: OSError",
		"verbose": "the minion's answer is not in the expected form",
	}, texts)
}

func TestABrokenAnswerIsNeitherNoKeysNorAnUnknownJob(t *testing.T) {
	for _, body := range []string{
		``, `<html>`, `{}`, `{"return": []}`, `{"return": [{}]}`, `{"return": [null]}`, `{"return": ["Exception occurred"]}`,
		`{"return": [{"data": {"success": false, "return": "Exception occurred"}}]}`,
	} {
		c := serve(t, answer(body))
		_, err := c.Keys(t.Context())
		assert.Error(t, err, body)
		_, err = c.Job(t.Context(), "1")
		assert.Error(t, err, body)
	}
}

func TestJobID(t *testing.T) {
	at := time.Date(2026, 3, 1, 13, 4, 5, 6000, time.FixedZone("", 3600))
	assert.Equal(t, "20260301120405000006", salt.JobID(at))
	assert.True(t, at.Equal(salt.JobTime(salt.JobID(at))))
	assert.Zero(t, salt.JobTime("req"))
}

func TestToWhichMinionsAJobWent(t *testing.T) {
	for cached, want := range map[string][2]bool{
		`"Function": "state.sls", "Minions": ["a"], "Target": ["a", "b"]`: {true, false},
		`"Function": "state.sls", "Target": ["a"]`:                        {true, false},
		`"Function": "state.sls", "Target": "unknown-target"`:             {true, true}, // any minion may have got the job
		`"Error": "Cannot contact returner or no job with this jid"`:      {false, false},
	} {
		job, err := serve(t, answer(`{"return": [{"jid": "1", `+cached+`}]}`)).Job(t.Context(), "1")
		require.NoError(t, err)
		assert.Equal(t, want, [2]bool{job.WentTo("a"), job.WentTo("b")}, cached)
	}
}

func TestASilentMinionMatchesUnlessItSaysOtherwise(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if request, _ := io.ReadAll(r.Body); strings.Contains(string(request), "match.compound") {
			answer(`{"return": [{"slow": {"ret": true}, "changed": {"ret": false}, "dead": false}]}`)(w, r)
			return
		}
		answer(`{"return": [{"up": true, "slow": false, "changed": "Minion did not return.", "dead": false}]}`)(w, r)
	})
	ids, err := c.Match(t.Context(), "G@role:web")
	require.NoError(t, err)
	assert.Equal(t, []string{"dead", "slow", "up"}, ids)
}

func TestAStalledRequestOrStreamIsGivenUp(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if answer("retry: 400\n")(w, r); r.URL.Path != "/login" {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	}))
	defer server.Close()
	c := connect(t, salt.Config{URL: server.URL, Username: "muster", Password: "hunter2", Timeout: 100 * time.Millisecond})
	_, err := c.Keys(t.Context())
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, c.Events(t.Context(), func() {}, func(salt.Event) {}), "stalled")
}
