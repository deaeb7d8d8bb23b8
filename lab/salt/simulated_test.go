package salt_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

type object = map[string]any

// pipeline is a simulated master behind a proxy.
type pipeline struct {
	*saltsim.Master
	t  *testing.T
	sh *musterlab.Shell
	// intercept, if set, is called with each request's body before the request is forwarded. It returns true if it has
	// written the response itself.
	intercept func(w http.ResponseWriter, request string, deliver func(http.ResponseWriter)) bool

	mu       sync.Mutex
	requests []string
}

func simulate(t *testing.T, state time.Duration, minions ...string) *pipeline {
	t.Parallel()
	master, err := saltsim.New(saltsim.Config{Register: time.Millisecond, State: state})
	require.NoError(t, err)
	t.Cleanup(master.Close)
	for _, id := range minions {
		master.Add(id)
	}
	target, err := url.Parse(master.URL)
	require.NoError(t, err)
	p := &pipeline{Master: master, t: t}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		p.mu.Lock()
		p.requests = append(p.requests, string(body))
		intercept := p.intercept
		p.mu.Unlock()
		deliver := func(w http.ResponseWriter) { httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r) }
		if intercept == nil || !intercept(w, string(body), deliver) {
			deliver(w)
		}
	}))
	t.Cleanup(server.Close)
	p.sh = shell(t, server.URL, master.Password)
	return p
}

func (p *pipeline) onRequest(intercept func(http.ResponseWriter, string, func(http.ResponseWriter)) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = intercept
}

// sent returns the number of requests whose body contains every one of texts.
func (p *pipeline) sent(texts ...string) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, request := range p.requests {
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(request, text) }) {
			n++
		}
	}
	return n
}

func (p *pipeline) run(plan string, wantCode int) map[string]api.Target {
	p.t.Helper()
	report, code := p.sh.Report("run", p.sh.File(plan))
	assert.Equal(p.t, wantCode, code)
	return musterlab.Rows(report)
}

// hypervisor adds kvm1, with these clusters in its pillar.
func (p *pipeline) hypervisor(clusters object) {
	p.Add("kvm1")
	p.SetPillar("kvm1", object{"salt": object{"control": object{"cluster": clusters}}})
}

func cluster(domain string, nodes object) object {
	return object{"engine": "virt", "domain": domain, "node": nodes}
}

func on(provider string) object { return object{"provider": provider} }

func verdicts(rows map[string]api.Target) map[string]string {
	all := map[string]string{}
	for name, row := range rows {
		all[name] = verdict(row)
	}
	return all
}
