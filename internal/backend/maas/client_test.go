package maas_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/process/descriptors"
)

func simulate(t *testing.T) *maassim.MAAS {
	sim, err := maassim.New(maassim.Config{})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	return sim
}

func connect(t *testing.T, cfg maas.Config) *maas.Client {
	client, err := maas.NewClient(cfg)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestSettingsAsPeopleWriteThem(t *testing.T) {
	sim := simulate(t)
	for _, url := range []string{sim.URL, sim.URL + "/", sim.URL + "/api/2.0/", strings.TrimSuffix(sim.URL, "/MAAS") + "\n"} {
		user, err := connect(t, maas.Config{URL: url, APIKey: "\ufeff" + sim.APIKey + "\r\n"}).WhoAmI(t.Context())
		require.NoError(t, err, url)
		assert.Equal(t, maas.User{Name: "admin", Admin: true}, user)
	}
	_, err := connect(t, maas.Config{URL: sim.URL + "/r/machines", APIKey: sim.APIKey}).WhoAmI(t.Context())
	assert.ErrorContains(t, err, "check the URL")
}

func TestDescribe(t *testing.T) {
	sim := simulate(t)
	client := connect(t, maas.Config{URL: sim.URL, APIKey: sim.APIKey})
	found, err := client.Describe(t.Context())
	require.NoError(t, err)
	assert.Regexp(t, `^MAAS 3.4.10 at 127.0.0.1:\d+, as admin$`, found)

	sim.SetUser(maas.User{Name: "tenant"})
	found, err = client.Describe(t.Context())
	require.NoError(t, err)
	assert.Contains(t, found, "as tenant, who is not an administrator")

	_, err = connect(t, maas.Config{URL: sim.URL, APIKey: "a:b:c"}).Describe(t.Context())
	assert.ErrorContains(t, err, "the API key was not accepted")
}

func TestBadSettingsAreRefusedAndNotQuoted(t *testing.T) {
	for _, c := range []struct {
		cfg  maas.Config
		want string
	}{
		{maas.Config{URL: "127.0.0.1:5240", APIKey: "a:b:hidden"}, "must look like"},
		{maas.Config{URL: "http://admin:hidden@127.0.0.1/MAAS", APIKey: "a:b:c"}, "no user name"},
		{maas.Config{URL: "http://127.0.0.1", APIKey: "a:hidden"}, "three words"},
		{maas.Config{URL: "http://127.0.0.1", APIKey: `a:b:hidden", x="`}, "three words"},
		{maas.Config{URL: "http://127.0.0.1", APIKey: "a:b:c", CAFile: "client_test.go"}, "no PEM certificate"},
	} {
		_, err := maas.NewClient(c.cfg)
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "hidden")
	}
}

func TestPrivateCA(t *testing.T) {
	sim := simulate(t)
	server := httptest.NewUnstartedServer(sim)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	cfg := maas.Config{URL: server.URL, APIKey: sim.APIKey}
	_, err := connect(t, cfg).WhoAmI(t.Context())
	require.ErrorContains(t, err, "give muster the CA's certificate")

	cfg.CAFile = filepath.Join(t.TempDir(), "ca.pem")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	require.NoError(t, os.WriteFile(cfg.CAFile, []byte("\ufeff"+strings.ReplaceAll(string(certificate), "\n", "\r\n")), 0o600))
	_, err = connect(t, cfg).WhoAmI(t.Context())
	assert.NoError(t, err)
}

func TestAnswersThatAreNotMAASs(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"not followed": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", http.StatusFound) },
		"does not answer as MAAS does": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "<html>Sign in</html>")
		},
		"clock is more than 5 minutes behind": func(w http.ResponseWriter, _ *http.Request) {
			// The Date header agrees with our clock, as if a proxy had replaced it. So the client cannot correct for the skew.
			http.Error(w, "Expired timestamp", http.StatusUnauthorized)
		},
	} {
		server := httptest.NewServer(handler)
		err := connect(t, maas.Config{URL: server.URL, APIKey: "a:b:c"}).Release(t.Context(), "abc123")
		assert.ErrorContains(t, err, want)
		server.Close()
	}
}

func TestRequestsAreSignedByMAASsClockIfOursIsBehind(t *testing.T) {
	var refused, accepted int
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		now, signed := time.Now().Add(7*time.Minute), int64(0)
		w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
		_, stamp, _ := strings.Cut(r.Header.Get("Authorization"), `oauth_timestamp="`)
		if _, err := fmt.Sscanf(stamp, "%d", &signed); err != nil || now.Unix()-signed > 300 {
			refused++
			http.Error(w, "Expired timestamp", http.StatusUnauthorized)
			return
		}
		accepted++
		fmt.Fprint(w, "{}")
	}))
	client := connect(t, maas.Config{URL: server.URL, APIKey: "a:b:c"})
	for range 3 {
		assert.NoError(t, client.Release(t.Context(), "abc123"))
	}
	server.Close()
	assert.Equal(t, []int{1, 3}, []int{refused, accepted})
}

func TestARequestWaitsForADescriptor(t *testing.T) {
	defer descriptors.Pretend(32)()
	sim, all := simulate(t), descriptors.TryTake(descriptors.Backends, 16)
	waited := make(chan bool, 1)
	ctx := descriptors.Observe(t.Context(), func() func() {
		go all.Release()
		return func() { waited <- true }
	})
	_, err := connect(t, maas.Config{URL: sim.URL, APIKey: sim.APIKey}).WhoAmI(ctx)
	require.NoError(t, err)
	assert.Len(t, waited, 1)
}

func TestAProxys503IsNoRefusal(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "<html>Service Unavailable</html>", http.StatusServiceUnavailable)
	}))
	defer server.Close()
	var answer *maas.Error
	client := connect(t, maas.Config{URL: server.URL, APIKey: "a:b:c"})
	require.ErrorAs(t, client.Commission(t.Context(), "abc123", false), &answer)
	assert.False(t, answer.Refused())
}

func TestQueriesAreChunkedAndNeverUnfiltered(t *testing.T) {
	sim := simulate(t)
	client := connect(t, maas.Config{URL: sim.URL, APIKey: sim.APIKey})
	names := []string{"x&hostname=bystander"}
	require.NoError(t, sim.Add(maassim.Machine{Name: "bystander"}))
	for i := range 120 {
		names = append(names, fmt.Sprint("cmp", i))
		require.NoError(t, sim.Add(maassim.Machine{Name: fmt.Sprint("cmp", i)}))
	}
	for _, asked := range [][]string{nil, names} {
		_, err := client.MachinesNamed(t.Context(), asked...)
		require.NoError(t, err)
	}
	assert.Equal(t, maassim.Load{Lists: 5, Records: 120}, sim.Load())
}

func TestLeadsTo(t *testing.T) {
	assert.True(t, maas.Commissioning.LeadsTo(maas.Ready))
	assert.True(t, maas.DiskErasing.LeadsTo(maas.Ready))
	assert.False(t, maas.Deploying.LeadsTo(maas.Ready))
	assert.False(t, maas.Ready.LeadsTo(maas.Deployed))
	assert.False(t, maas.Status(99).LeadsTo(maas.Ready))
}

func TestAnExcerptHoldsNoPartOfAWord(t *testing.T) {
	assert.Equal(t, "wrong key hunter2", maas.Excerpt("wrong\n key hunter2\n", 17))
	assert.Equal(t, "wrong key …", maas.Excerpt("wrong key hunter2", 16))
}

func TestEveryWayInWhichAScriptGoesWrongIsFound(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var scripts []string
		for status := range 12 {
			scripts = append(scripts, fmt.Sprintf(`{"status": %d, "exit_status": 1}`, status))
		}
		scripts = append([]string{`{"status": 3, "started": null}`, `{"status": 3, "started": "then"}`}, scripts...)
		fmt.Fprintf(w, `{"results": [%s]}`, strings.Join(scripts, ","))
	}))
	defer server.Close()
	client := connect(t, maas.Config{URL: server.URL, APIKey: "a:b:c"})
	scripts, err := client.FailedScripts(t.Context(), "abc123", maas.TestingResults)
	require.NoError(t, err)
	assert.Equal(t, []maas.Script{
		{Status: 3, ExitStatus: new(1)}, {Status: 4, ExitStatus: new(1)}, {Status: 8, ExitStatus: new(1)},
		{Status: 11, ExitStatus: new(1)}, {Status: 3, Started: "then"},
	}, scripts)
}
