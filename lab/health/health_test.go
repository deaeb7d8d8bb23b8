// Package health_test runs the built muster against a real Prometheus.
package health_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const patience = 2 * time.Minute

// site is an exporter, the Prometheus that scrapes it, and a shell whose muster asks that Prometheus.
type site struct {
	*musterlab.Shell
	t          *testing.T
	url        string // the exporter's
	prometheus *labtest.Process

	mu      sync.Mutex
	metrics string
	touched []string // the hosts that a plan has fetched /touch/HOST for
}

func startSite(t *testing.T, metrics string) *site {
	program := labtest.Program(t, "prometheus")
	s := &site{t: t, metrics: metrics}
	exporter := httptest.NewServer(s)
	t.Cleanup(exporter.Close)
	s.url = exporter.URL

	dir, address := t.TempDir(), fmt.Sprint("127.0.0.1:", labtest.FreePort(t))
	config := fmt.Sprintf(`scrape_configs: [{job_name: web, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]`,
		exporter.Listener.Addr())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600))
	s.Shell = musterlab.NewShell(t, "MUSTER_PROMETHEUS_URL=http://"+address, "MUSTER_DATA="+t.TempDir())
	s.prometheus = labtest.Start(t, exec.Command(program, "--config.file", filepath.Join(dir, "config.yaml"),
		"--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", address))
	_, code := s.query(`query: up, min: 1, sleep: 200ms`, patience)
	require.Zero(t, code, "Prometheus has not scraped the exporter")
	return s
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if host, ok := strings.CutPrefix(r.URL.Path, "/touch/"); ok {
		s.touched = append(s.touched, host)
	}
	fmt.Fprintln(w, s.metrics)
}

func (s *site) export(metrics string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.metrics = metrics
}

func (s *site) touchedHosts() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.touched, " ")
}

// says returns what a muster command prints, as one line.
func (s *site) says(args ...string) string {
	return strings.Join(strings.Fields(s.Run("muster", args...).Out), " ")
}

// query runs one prometheus.wait with these parameters, and returns its result and the exit code.
func (s *site) query(with string, timeout time.Duration) (api.Target, int) {
	report, code := s.Report("run", s.File(fmt.Sprintf(`
targets: {web: [web1]}
stages: [{name: check, action: prometheus.wait, targets: web, timeout: %s, with: {%s}}]`, timeout, with)))
	return musterlab.Rows(report)["check web1"], code
}

const rollout = `
targets: {web: [web1, web2]}
stages:
  - name: roll
    targets: web
    max_unavailable: 1
    stages:
      - {name: change, action: http.wait, with: {url: "%s/touch/${{ target.name }}"}}
      - name: healthy
        action: prometheus.wait
        with: {query: 'errors{host="${{ target.name }}"}', max: 0.1, for: 1s, sleep: 200ms}`

func TestPrometheusHoldsARollout(t *testing.T) {
	t.Parallel()
	const web2 = "\n" + `errors{host="web2"} 0`
	s := startSite(t, `errors{host="web1"} 0.75`+web2)
	run := s.Start("muster", "run", s.File(fmt.Sprintf(rollout, s.url)), "--id", "roll")
	heldBy := func(cause string) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			why := s.says("why", "roll")
			assert.Contains(c, why, cause)
			assert.Contains(c, why, "web1")
		}, patience, 500*time.Millisecond)
		require.Equal(t, "web1", s.touchedHosts(), "web2 must wait for web1")
	}
	heldBy("out of bounds: 0.75 is above max 0.1")
	s.export(web2)
	heldBy("the query gives no data")
	s.export(`errors{host="web1"} 0.05` + web2)
	require.Zero(t, run.Wait())
	assert.Equal(t, "web1 web2", s.touchedHosts())
	assert.Contains(t, s.Run("muster", "logs", "roll", "web1").Out, `"0.75"`)
}

func TestOnlyANewNumberPasses(t *testing.T) {
	t.Parallel()
	// An exporter that gives its own timestamp keeps a sample as old as that of a host which is no longer scraped.
	s := startSite(t, fmt.Sprintf("new 1\nold 1 %d", time.Now().Add(-time.Minute).UnixMilli()))
	for _, c := range []struct {
		with            string
		timeout         time.Duration
		reason, message string
	}{
		{`query: old, allow_old_samples: true`, patience, "", "within bounds"},
		{`query: old`, time.Second, "timeout", "samples from before the stage"},
		{`query: 'min(new * on(job) group_left old{job="web"})'`, time.Second, "timeout", "samples from before the stage"},
		{`query: 'sum by (job) (new) and on() count_over_time(new[2s])'`, patience, "", "within bounds"},
		{`query: '0 / 0'`, time.Second, "timeout", "NaN"},
		{`query: 'new +* 1'`, patience, "invalid", "cannot parse the query at line 1, column 6"},
		{`query: 'new[5s]'`, patience, "invalid", "gives a matrix"},
	} {
		result, code := s.query(c.with+", min: 1, sleep: 200ms", c.timeout)
		assert.Equal(t, c.reason == "", code == 0, c.with)
		assert.Equal(t, c.reason, result.Reason, c.with)
		assert.Contains(t, result.Message, c.message)
	}

	assert.Contains(t, s.says("doctor"), "ok port-prober: Prometheus answers")
	s.prometheus.Kill()
	result, _ := s.query(`query: new, min: 1`, time.Second)
	assert.Equal(t, api.ReasonUnreachable, result.Reason)
	assert.Contains(t, s.says("doctor"), "connection refused")
}

func TestAPlanThatLacksPrometheusChangesNothing(t *testing.T) {
	t.Parallel()
	s := &site{t: t, Shell: musterlab.NewShell(t, "MUSTER_DATA="+t.TempDir())}
	exporter := httptest.NewServer(s)
	defer exporter.Close()
	plan := s.File(fmt.Sprintf(rollout, exporter.URL))
	refused := func() {
		ended := s.Run("muster", "run", plan)
		assert.Equal(t, 2, ended.Code)
		assert.Contains(t, ended.Err, "needs the setting prometheus.url")
	}
	refused()
	s.Start("muster", "up", "--listen", "127.0.0.1:0", "--http", "off").Await(t, "In another terminal")
	refused()

	rehearsed := s.Run("muster", "rehearse", plan)
	assert.Zero(t, rehearsed.Code)
	assert.Contains(t, rehearsed.Out+rehearsed.Err, "Prometheus: no query was sent")
	report, code := s.Report("rehearse", plan, "--fail", "web1:healthy")
	assert.NotZero(t, code)
	assert.Contains(t, musterlab.Rows(report)["healthy web1"].Message, "out of bounds")
	assert.Empty(t, s.touchedHosts())
}
