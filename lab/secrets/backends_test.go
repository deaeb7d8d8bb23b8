package secrets_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
)

// recordRequest remembers the secrets in a request, and returns the request's headers and body as text.
func (g *echoer) recordRequest(r *http.Request) string {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	request := fmt.Sprint(r.Header, string(body))
	g.hear(request)
	return request
}

// echoWriter rewrites a JSON response. It replaces each string value of key with all the secrets that the backend has
// received.
type echoWriter struct {
	http.ResponseWriter
	*echoer
	key string
}

func (w echoWriter) Write(p []byte) (int, error) {
	_, err := w.ResponseWriter.Write(regexp.MustCompile(`"`+w.key+`": ?"[^"]*"`).ReplaceAllFunc(p, func([]byte) []byte {
		text, _ := json.Marshal(w.repeatAll())
		return fmt.Appendf(nil, "%q:%s", w.key, text)
	}))
	return len(p), err
}

func (w echoWriter) WriteHeader(code int) {
	w.Header().Del("Content-Length")
	w.ResponseWriter.WriteHeader(code)
}

func (w echoWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func serve(t *testing.T, start func(http.Handler) *httptest.Server, handler http.HandlerFunc) string {
	server := start(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// startMAAS starts a MAAS that echoes secrets in its errors. It rejects enlisting the machine "refused", rejects every
// deployment, and fails commissioning of the machine "broken". Once down is set, it rejects every request.
func startMAAS(t *testing.T, g *echoer, down *atomic.Bool) (env []string) {
	region, err := maassim.New(maassim.Config{Commission: 200 * time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(region.Close)
	for _, name := range []string{"by-secret", "by-file", "by-model"} {
		require.NoError(t, region.Add(maassim.Machine{Name: name, Status: maas.Ready}))
	}
	region.Inject("broken", maassim.FailCommissioning, maassim.Always)
	for i, part := range strings.Split(region.APIKey, ":") {
		g.marks.given(fmt.Sprint("maasKey", i), part)
	}
	address := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) {
		request := g.recordRequest(r)
		if down.Load() || strings.Contains(request, "hostname=refused") || strings.Contains(request, "user_data=") {
			http.Error(w, g.repeat(g.marks.in(request)), http.StatusBadRequest) // muster quotes only the start of an error
			return
		}
		if strings.Contains(r.URL.Path, "/results/current-") {
			failed := maas.Script{Name: "echo", Status: 3, StatusName: "Failed", ExitStatus: new(1), Output: []byte(g.repeatAll())}
			_ = json.NewEncoder(w).Encode(map[string]any{"results": []maas.Script{failed}})
			return
		}
		region.ServeHTTP(echoWriter{w, g, "status_message"}, r)
	})
	return []string{
		"MUSTER_MAAS_URL=" + address + "/MAAS", "MUSTER_MAAS_API_KEY=" + region.APIKey, "MUSTER_MAAS_EVENTS_INTERVAL=200ms",
	}
}

// startSalt starts a Salt master that echoes secrets. It has one minion, whose states always fail.
func startSalt(t *testing.T, g *echoer) (env []string) {
	master, err := saltsim.New(saltsim.Config{State: 100 * time.Millisecond})
	require.NoError(t, err)
	master.Add("minion")
	master.Inject("minion", saltsim.StateFails, saltsim.Always)
	g.marks.given("saltPassword", master.Password)
	behind, err := url.Parse(master.URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(behind)
	address := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) {
		if token := r.Header.Get("X-Auth-Token"); token != "" {
			g.marks.given("saltToken", token)
		}
		g.recordRequest(r)
		proxy.ServeHTTP(echoWriter{w, g, "comment"}, r)
	})
	t.Cleanup(master.Close)
	return []string{
		"MUSTER_SALT_URL=" + address, "MUSTER_SALT_USERNAME=" + master.Username, "MUSTER_SALT_PASSWORD=" + master.Password,
		"MUSTER_SALT_EAUTH=" + master.EAuth,
	}
}

// startKubernetes starts a fake API server whose admission control rejects every Secret. It is a fake because a real
// server never echoes a token.
func startKubernetes(t *testing.T, g *echoer) (kubeconfig string) {
	address := serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request) {
		g.recordRequest(r)
		w.Header().Set("Content-Type", "application/json")
		code := http.StatusForbidden
		switch {
		case r.URL.Path == "/api/v1":
			fmt.Fprint(w, `{"resources": [{"name": "secrets", "kind": "Secret", "namespaced": true}]}`)
			return
		case r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/secrets/"):
			code = http.StatusNotFound
		}
		w.Header().Set("Warning", "299 - "+strconv.Quote(g.repeatAll()))
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(map[string]any{
			"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": g.repeatAll(),
			"details": map[string]string{"name": path.Base(r.URL.Path)},
		})
	})
	return fmt.Sprintf(`
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: lab, user: {token: %q}}]
`, address, g.marks.at("kubeToken"))
}
