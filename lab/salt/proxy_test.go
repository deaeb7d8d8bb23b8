package salt_test

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const stall = time.Second

// proxy is a TLS proxy for salt-api, with a private CA. It forwards every request, but disrupts the first two responses
// to each kind of request, including the event stream. The first response is dropped. The second response stalls
// partway through, and is then dropped.
type proxy struct {
	URL, CAFile string

	mu               sync.Mutex
	seen             map[string]int
	dropped, stalled int
}

func startProxy(t *testing.T, backend string) *proxy {
	target, err := url.Parse(backend)
	require.NoError(t, err)
	p := &proxy{seen: map[string]int{}, CAFile: filepath.Join(t.TempDir(), "ca.pem")}
	quiet := log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		forward := httputil.NewSingleHostReverseProxy(target)
		forward.FlushInterval, forward.ErrorLog = -1, quiet
		forward.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
		forward.ModifyResponse = func(answer *http.Response) error { return p.disrupt(kind(r, body), answer) }
		forward.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = quiet
	server.StartTLS()
	t.Cleanup(server.Close)
	p.URL = server.URL
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	require.NoError(t, os.WriteFile(p.CAFile, ca, 0o600))
	return p
}

func kind(r *http.Request, body []byte) string {
	for _, client := range []string{`"local_async"`, `"local"`, `"runner"`, `"wheel"`} {
		if bytes.Contains(body, []byte(client)) {
			return client
		}
	}
	return r.URL.Path
}

func (p *proxy) disrupt(kind string, answer *http.Response) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen[kind]++
	switch p.seen[kind] {
	case 1:
		p.dropped++
		return errors.New("dropped")
	case 2:
		p.stalled++
		answer.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(io.LimitReader(answer.Body, 8), stalling{answer.Request.Context()}), answer.Body}
	}
	return nil
}

// again makes the proxy disrupt the next two responses of each kind, as it did at the start.
func (p *proxy) again() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.seen)
}

func (p *proxy) faults() (dropped, stalled int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dropped, p.stalled
}

type stalling struct{ ctx context.Context }

func (s stalling) Read([]byte) (int, error) {
	select {
	case <-time.After(stall):
	case <-s.ctx.Done():
	}
	return 0, io.ErrUnexpectedEOF
}
