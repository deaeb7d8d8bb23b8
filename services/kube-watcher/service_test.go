package kubewatcher_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	kubewatcher "github.com/muster-fleet/muster/services/kube-watcher"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// server is a fake API server with one node. Its watch sends only the events that a test supplies. So a test can make
// the watch lag, which cannot be arranged with a real server. The tests against a real API server are in
// lab/kubernetes.
type server struct {
	*bustest.Bus
	skew     time.Duration  // how far the watcher's clock is ahead
	mux      *http.ServeMux // tests add their own handlers here
	config   string
	clock    *clockwork.FakeClock
	ready    atomic.Bool
	watching chan struct{}
	events   chan string
}

func (s *server) node() string {
	status := map[bool]string{true: "True", false: "False"}[s.ready.Load()]
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "cmp1", "uid": "u1", "resourceVersion": "1"},
		"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status)
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; {
	case path == "/api/v1":
		fmt.Fprint(w, `{"resources": [{"name": "nodes", "kind": "Node"}, {"name": "widgets", "kind": "Widget"},
			{"name": "pods", "kind": "Pod", "namespaced": true}, {"name": "secrets", "kind": "Secret", "namespaced": true}]}`)
	case path == "/apis":
		fmt.Fprint(w, `{"groups": []}`)
	case path == "/api/v1/nodes/cmp1":
		fmt.Fprint(w, s.node())
	case path != "/api/v1/nodes":
		w.Header().Del("Content-Type")
		http.NotFound(w, r)
	case !r.URL.Query().Has("watch"):
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "NodeList", "metadata": {"resourceVersion": "1"}, "items": [%s]}`, s.node())
	default:
		for s.watching <- struct{}{}; ; {
			w.(http.Flusher).Flush()
			select {
			case event := <-s.events:
				fmt.Fprintln(w, event)
			case <-r.Context().Done():
				return
			}
		}
	}
}

const token = "the-clusters-token"

// newServer starts the fake API server, but not the worker.
func newServer(t *testing.T) *server {
	s := &server{Bus: bustest.Start(t), mux: http.NewServeMux(), watching: make(chan struct{}, 100), events: make(chan string)}
	s.clock = clockwork.NewFakeClock()
	s.Clock = s.clock
	s.mux.Handle("/", s)
	web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		s.mux.ServeHTTP(w, r)
	}))
	web.EnableHTTP2 = true
	web.StartTLS()
	t.Cleanup(web.Close)
	s.config = filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(s.config, fmt.Appendf(nil, `
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: a, user: {token: %s}}]`, web.URL, token), 0o600))
	return s
}

func (s *server) serve() {
	cfg := s.Worker()
	if s.skew != 0 {
		cfg.Clock = bustest.Skewed(s.clock, s.skew)
	}
	s.Go(func(ctx context.Context) error {
		return kubewatcher.Run(ctx, kubewatcher.Config{
			Worker:   cfg,
			Settings: spec.Settings{Kubeconfig: "/none:" + s.config, Context: "a"},
		})
	})
}

func start(t *testing.T) *server {
	s := newServer(t)
	s.serve()
	return s
}

func (s *server) answer(pattern, body string) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
}

// refuse writes an error response in the API server's format.
func refuse(w http.ResponseWriter, code int, message string) {
	w.WriteHeader(code)
	fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d, "message": %q,
		"details": {"name": "any"}}`, code, message)
}

var waitForNode = bustest.Try{Action: spec.Wait.Action(), Target: "node/cmp1", Timeout: 30 * time.Second}

// expire advances the clock to the deadline of waitForNode. It first waits for four timers, which show that the try has
// read the node. The try sets three: for its deadline, its next poll and its progress report. The watch sets the fourth.
func (s *server) expire(t *testing.T) {
	require.NoError(t, s.clock.BlockUntilContext(t.Context(), 4))
	s.clock.Advance(waitForNode.Timeout)
}

func TestAChangeEndsTheWaitAndIsPublished(t *testing.T) {
	s := start(t)
	try := s.Open(waitForNode)
	<-s.watching
	s.ready.Store(true)
	s.events <- `{"type": "MODIFIED", "object": ` + s.node() + "}"
	assert.Equal(t, api.Succeeded, try.Result().Status)
	assert.Equal(t, api.Fact{State: "ready", Previous: "waiting", Message: "Ready is True"},
		s.Fact(api.NounObject, api.WhatStatus, "node/cmp1"))
}

func TestA410IsFollowedByAList(t *testing.T) {
	s := start(t)
	try := s.Open(waitForNode)
	<-s.watching
	s.ready.Store(true)
	s.events <- `{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "code": 410, "reason": "Expired"}}`
	assert.Equal(t, api.Succeeded, try.Result().Status)
}

func TestTheLastLookSeesPastASilentWatch(t *testing.T) {
	s := start(t)
	try := s.Open(waitForNode)
	<-s.watching
	s.ready.Store(true)
	s.expire(t)
	assert.Equal(t, api.Succeeded, try.Result().Status)
}

func TestAWatchThatLagsGivesNoFalseSuccess(t *testing.T) {
	s := start(t)
	s.ready.Store(true)
	require.Equal(t, api.Succeeded, s.Do(waitForNode).Status)
	s.ready.Store(false)
	try := s.Open(waitForNode)
	s.expire(t)
	assert.Equal(t, api.Result{Status: api.Failed, Reason: api.ReasonTimeout, Message: "not ready after 30s"}, try.Result())
}

func TestAHungServerHoldsTheVerdictUpOnlyBriefly(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.mux.HandleFunc("/api/v1/nodes/cmp1", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	try := s.Open(waitForNode)
	s.expire(t)
	expired, result := time.Now(), try.Result()
	assert.Less(t, time.Since(expired), 20*time.Second)
	assert.Equal(t, api.ReasonUnreachable, result.Reason)
	assert.Contains(t, result.Message, "it has answered no request for 5s")
}

// In real clusters, the API group that is down is usually the metrics server's.
func TestAGroupThatIsDownHidesNoKindThatComesLater(t *testing.T) {
	s, groups := start(t), atomic.Value{}
	const metrics = `{"name": "metrics.example", "versions": [{"groupVersion": "metrics.example/v1"}]}`
	groups.Store(metrics)
	s.mux.HandleFunc("/apis", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"groups": [%s]}`, groups.Load())
	})
	s.mux.HandleFunc("/apis/metrics.example/v1", func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, 503, "unavailable")
	})
	s.answer("/apis/notes.example/v1", `{"resources": [{"name": "notes", "kind": "Note"}]}`)
	s.answer("/apis/notes.example/v1/notes", `{"apiVersion": "notes.example/v1", "kind": "NoteList", "items": []}`)

	_, err := s.Find(spec.Source.Source(), spec.Query{Kind: "note"})
	assert.ErrorContains(t, err, "found no kind note, and cannot read metrics.example/v1: unavailable")
	groups.Store(metrics + `, {"name": "notes.example", "versions": [{"groupVersion": "notes.example/v1"}]}`)
	_, err = s.Find(spec.Source.Source(), spec.Query{Kind: "note"})
	assert.NoError(t, err)
}

func TestAListIsReadToItsLastPage(t *testing.T) {
	s := start(t)
	s.mux.HandleFunc("/api/v1/nodes", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "NodeList", %s}`, map[string]string{
			"":  `"metadata": {"continue": "2"}, "items": [{"metadata": {"name": "a"}}]`,
			"2": `"metadata": {"continue": "3"}, "items": []`, // with a selector, a page can be empty
			"3": `"items": [{"metadata": {"name": "b"}}]`,
		}[r.URL.Query().Get("continue")])
	})
	found, err := s.Find(spec.Source.Source(), spec.Query{Kind: "node"})
	require.NoError(t, err)
	assert.Len(t, found, 2)
}

func TestAnAnswerFromSomethingElseIsQuoted(t *testing.T) {
	s := start(t)
	s.mux.HandleFunc("/api/v1", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "use HTTPS", http.StatusBadRequest)
	})
	_, err := s.Find(spec.Source.Source(), spec.Query{Kind: "node"})
	assert.ErrorContains(t, err, `answers 400 with "use HTTPS"`)
}

func TestTheTokenIsNeverQuoted(t *testing.T) {
	s := start(t)
	s.mux.HandleFunc("/api/v1/nodes/cmp1", func(w http.ResponseWriter, r *http.Request) {
		refuse(w, http.StatusBadGateway, "cannot pass on "+r.Header.Get("Authorization"))
	})
	result := s.Do(bustest.Try{Action: spec.Wait.Action(), Target: "node/cmp1", Timeout: -time.Second})
	assert.Contains(t, result.Message, "cannot pass on Bearer ***")
}

func TestWhatIsNoObjectIsNeverTakenToBeGone(t *testing.T) {
	s := start(t)
	for target, want := range map[string]string{
		"cmp1":        "cannot tell which object is meant",
		"noed/cmp1":   "the cluster has no kind noed",
		"widget/cmp1": "does not serve widgets",
	} {
		result := s.Do(bustest.Try{Action: spec.Delete.Action(), Target: target, Timeout: -time.Second})
		assert.Equal(t, api.Failed, result.Status, target)
		assert.Contains(t, result.Message, want)
	}
}

func TestTheSourceGivesEachObjectsIdentity(t *testing.T) {
	s := start(t)
	found, err := s.Find(spec.Source.Source(), spec.Query{Kind: "Nodes"})
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Equal(t, "node/cmp1", found[0].Name)
	assert.Equal(t, map[string]any{"kind": "Node", "name": "cmp1", "uid": "u1"}, found[0].With["k8s.delete"])
	_, err = s.Find(spec.Source.Source(), spec.Query{Kind: "Node", Selector: "a in b"})
	assert.ErrorContains(t, err, `selector "a in b"`)
}

// Each API group that is linked in adds seconds to every build, and registering its types slows every start of muster.
func TestItLinksNoAPIGroupButTheOneThatKstatusNeeds(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	var groups []string
	for dep := range strings.FieldsSeq(string(out)) {
		if strings.HasPrefix(dep, "k8s.io/api/") {
			groups = append(groups, dep)
		}
	}
	assert.Equal(t, []string{"k8s.io/api/core/v1"}, groups)
}
