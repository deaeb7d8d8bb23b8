package portprober_test

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	portprober "github.com/muster-fleet/muster/services/port-prober"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

type with = map[string]any

// serve runs a prober on the bus. adjust may change its configuration.
func serve(b *bustest.Bus, adjust func(*portprober.Config)) (stop func()) {
	cfg := portprober.Config{Worker: b.Worker()}
	if adjust != nil {
		adjust(&cfg)
	}
	return b.Go(func(ctx context.Context) error { return portprober.Run(ctx, cfg) })
}

func site(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// secureSite also returns a file with the certificate, which is for example.com and 127.0.0.1.
func secureSite(t *testing.T, handler http.HandlerFunc) (url, caFile string) {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	require.NoError(t, os.WriteFile(caFile, certificate, 0o600))
	return server.URL, caFile
}

func limitTo(t *testing.T, network string) func(kind, name string) error {
	var policy allow.Policy
	require.NoError(t, policy.Limit(allow.Networks, network))
	return policy.Check
}

// get returns a try that is as long as it needs to pass.
func get(params with) bustest.Try {
	return bustest.Try{Action: spec.HTTP.Action(), Target: "web01", With: params, Timeout: 1000 * time.Hour}
}

// once returns a try whose first look is also its last.
func once(try bustest.Try) bustest.Try {
	try.Timeout = -time.Second
	return try
}

func pages(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/sick":
		w.WriteHeader(http.StatusServiceUnavailable)
	case "/to":
		http.Redirect(w, r, r.FormValue("url"), http.StatusFound)
	case "/loop":
		http.Redirect(w, r, "loop", http.StatusFound)
	case "/endless":
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, strings.Repeat("private\n", 1000))
		}
	case "/short":
		w.Header().Set("Content-Length", "1000")
	case "/upgrade":
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
		return
	case "/silent":
		<-r.Context().Done()
	}
	fmt.Fprint(w, "private\r\nstate: ok\r\n")
}

func TestHTTPWaitJudgesAnAnswer(t *testing.T) {
	b, url := bustest.Start(t), site(t, pages)
	serve(b, nil)
	garbled, _ := listen(t, "private nonsense\r\n\r\n")
	closed, shut := listen(t, "")
	require.NoError(t, shut())
	for _, c := range []struct {
		with            with
		reason, message string
	}{
		{with{"url": url + "/?private"}, "", url + "/: 200 OK"},
		{with{"url": url, "search_regex": "^state: ok$"}, "", "200 OK"},
		{with{"url": url, "search_regex": "ready"}, "timeout", `200 OK, but nothing in the body matches "ready"`},
		{with{"url": url, "status": []int{201, 204}}, "timeout", "200 OK instead of 201 or 204"},
		{with{"url": url + "/sick?private"}, "timeout", "/sick: 503 Service Unavailable instead of 2xx"},
		{with{"url": url + "/sick", "status": []int{503}}, "", "503"},
		{with{"url": url + "/to?url=/private"}, "timeout", "302 Found instead of 2xx (follow_redirects is off)"},
		{with{"url": url + "/to?url=/private", "follow_redirects": true}, "", "200 OK"},
		{with{"url": url + "/to?url=/sick", "follow_redirects": true, "status": []int{302}}, "", "302 Found"},
		{with{"url": url + "/to?url=ftp://private", "follow_redirects": true}, "timeout", "not an HTTP URL"},
		{with{"url": url + "/loop", "follow_redirects": true}, "timeout", "redirects more than 10 times"},
		{with{"url": url + "/endless"}, "", "200 OK"},
		{with{"url": url + "/endless", "search_regex": "ok"}, "timeout", "nothing in the first 1 MiB"},
		{with{"url": url + "/upgrade"}, "timeout", "101 Switching Protocols instead of 2xx"},
		{with{"url": url + "/short"}, "timeout", "no complete HTTP answer"},
		{with{"url": url + "/silent", "request_timeout": "50ms"}, "timeout", "timed out"},
		{with{"url": fmt.Sprint("http://127.0.0.1:", garbled)}, "timeout", "no complete HTTP answer"},
		{with{"url": fmt.Sprint("http://127.0.0.1:", closed, "?private")}, "timeout", "connection refused"},
	} {
		result := b.Do(once(get(c.with)))
		assert.Equal(t, c.reason == "", result.Status == api.Succeeded, c.with)
		assert.Equal(t, c.reason, result.Reason, c.with)
		assert.Contains(t, result.Message, c.message)
		assert.NotContains(t, result.Message, "private")
	}
}

func TestTheBodyGoesToTheTextWithoutSecrets(t *testing.T) {
	b, secrets := bustest.Start(t), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(secrets, "web"), []byte("Bearer hunter2000\n"), 0o600))
	serve(b, func(cfg *portprober.Config) { cfg.Worker.Secrets = secrets })
	var looks atomic.Int32
	url := site(t, func(w http.ResponseWriter, r *http.Request) {
		if looks.Add(1) < 5 {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprintf(w, "look %d by %s", looks.Load(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	})
	try := b.Open(get(with{"url": url, "headers": with{"authorization": with{"secret": "web"}}}))
	assert.Equal(t, api.Succeeded, try.Result().Status)
	assert.Regexp(t, `^--- .*502 Bad Gateway.*\nlook 1 by \*\*\*\n--- .*passed\nlook 5 by \*\*\*\n$`, try.Text())
}

func TestHeadersStayWithTheirOrigin(t *testing.T) {
	b, seen := bustest.Start(t), make(chan string, 4)
	serve(b, nil)
	record := func(w http.ResponseWriter, r *http.Request) {
		seen <- fmt.Sprint(r.Header.Get("X-Key"), r.Referer(), " ", r.Host == "shop.example")
		pages(w, r)
	}
	own, other := site(t, record), site(t, record)
	result := b.Do(once(get(with{
		"url": own + "/to?url=/to?url=" + other + "/to?url=" + own, "follow_redirects": true,
		"headers": with{"X-Key": "key", "host": "shop.example"},
	})))
	require.Equal(t, api.Succeeded, result.Status)
	assert.Equal(t, []string{"key true", "key true", " false", " false"}, []string{<-seen, <-seen, <-seen, <-seen})
}

func TestNoRequestLeavesTheAllowedNetworks(t *testing.T) {
	forbidden := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the forbidden server got a request")
	}))
	require.NoError(t, forbidden.Listener.Close())
	var err error
	forbidden.Listener, err = net.Listen("tcp", "127.0.0.2:0")
	require.NoError(t, err)
	forbidden.Start()
	defer forbidden.Close()
	b, url := bustest.Start(t), site(t, pages)
	serve(b, func(cfg *portprober.Config) {
		cfg.Worker.Allow, cfg.PrometheusURL = limitTo(t, "127.0.0.1"), forbidden.URL
	})
	for _, try := range []bustest.Try{
		get(with{"url": forbidden.URL}),
		get(with{"url": url + "/to?url=" + forbidden.URL, "follow_redirects": true}),
		ask(with{"query": "up", "min": 1}),
	} {
		result := b.Do(try)
		assert.Equal(t, api.ReasonInvalid, result.Reason)
		assert.Contains(t, result.Message, "is not in allow.networks")
	}
}

func TestTheURLsOwnAddressIsDialled(t *testing.T) {
	t.Setenv("HTTP_PROXY", site(t, pages))
	b, dialled := bustest.Start(t), make(chan string, 1)
	serve(b, func(cfg *portprober.Config) {
		cfg.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
			dialled <- address
			return nil, syscall.ENOMEM
		}
	})
	for url, want := range map[string]string{"http://[::1]/": "[::1]:80", "HTTPS://a.example": "a.example:443"} {
		assert.Equal(t, api.ReasonUnreachable, b.Do(once(get(with{"url": url}))).Reason, "the fault is the prober's own")
		assert.Equal(t, want, <-dialled)
	}
}

func TestCertificatesAreVerified(t *testing.T) {
	url, caFile := secureSite(t, pages)
	b := bustest.Start(t)
	stop := serve(b, nil)
	assert.Contains(t, b.Do(once(get(with{"url": url}))).Message, "authority is not trusted")
	stop()
	serve(b, func(cfg *portprober.Config) { cfg.HTTPCAFile = caFile })
	for want, params := range map[string]with{
		"/: 200 OK":           {"url": url + "/"},
		"/named: 200 OK":      {"url": url + "/named", "headers": with{"Host": "example.com:8443"}},
		"is for another name": {"url": url, "headers": with{"Host": "shop.example"}},
		"from https to http":  {"url": url + "/to?url=" + site(t, pages), "follow_redirects": true},
		"does not speak TLS":  {"url": strings.Replace(site(t, pages), "http", "https", 1)},
	} {
		assert.Contains(t, b.Do(once(get(params))).Message, want)
	}
}

// looks records when a server was asked, and from which ports.
type looks struct {
	mu    sync.Mutex
	times []time.Time
	peers map[string]bool
}

// add returns the number of the look, counted from 1.
func (l *looks) add(b *bustest.Bus, r *http.Request) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.peers == nil {
		l.peers = map[string]bool{}
	}
	l.times, l.peers[r.RemoteAddr] = append(l.times, b.Clock.Now()), true
	return len(l.times)
}

// since returns the time from the look with that number to the latest look.
func (l *looks) since(number int) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.times[len(l.times)-1].Sub(l.times[number-1])
}

func TestABreakStartsTheCountAgain(t *testing.T) {
	b := bustest.Start(t)
	serve(b, nil)
	var seen looks
	url := site(t, func(w http.ResponseWriter, r *http.Request) {
		if seen.add(b, r) == 2 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	try := b.Open(get(with{"url": url, "for": "6m", "sleep": "1m"}))
	assert.Contains(t, try.Progress("last break"), "200 OK, but not yet for 6m without a break (last break: "+url+": 500")
	assert.Equal(t, url+": 200 OK for 6m", try.Result().Message)
	assert.GreaterOrEqual(t, seen.since(3), 6*time.Minute)
	assert.Greater(t, len(seen.peers), 1, "each look has a connection of its own")
}

func TestATakeoverStartsTheCountAndTheTimeoutAgain(t *testing.T) {
	b := bustest.Start(t)
	stop := serve(b, nil)
	var seen looks
	counting := make(chan struct{})
	url := site(t, func(_ http.ResponseWriter, r *http.Request) {
		if seen.add(b, r) == 2 {
			close(counting)
			<-r.Context().Done()
		}
	})
	try := b.Open(get(with{"url": url, "for": "6m", "sleep": "1m", "request_timeout": "1h"}))
	<-counting
	stop()
	serve(b, nil)
	try.Await(func(o api.Outcome) bool { return !o.Deadline.IsZero() })
	assert.Equal(t, api.Succeeded, try.Result().Status)
	assert.GreaterOrEqual(t, seen.since(3), 6*time.Minute)
}

func TestAHealthyHostThatNobodyWatchedIsNotToBlame(t *testing.T) {
	b := bustest.Start(t)
	try := b.Open(once(get(with{"url": site(t, pages), "for": "1m"})))
	serve(b, nil)
	assert.Equal(t, api.ReasonInterrupted, try.Result().Reason)
}

func TestRequestsWaitForADescriptor(t *testing.T) {
	defer descriptors.Pretend(32)() // 8 of the 32 descriptors are for connections to hosts
	b, all := bustest.Start(t), descriptors.TryTake(descriptors.Hosts, 8)
	defer serve(b, nil)()
	try := b.Open(get(with{"url": site(t, pages), "for": "3m", "sleep": "1m"}))
	try.Progress("waiting for a file descriptor")
	all.Release()
	assert.Equal(t, api.Succeeded, try.Result().Status)
	all = descriptors.TryTake(descriptors.Hosts, 8)
	require.NotNil(t, all, "a look has kept its descriptor")
	all.Release()
}

func TestARedirectToTheHostHeadersNameStaysOnTheSameServer(t *testing.T) {
	b := bustest.Start(t)
	serve(b, func(cfg *portprober.Config) {
		cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if !strings.HasPrefix(address, "127.0.0.1:") {
				return nil, syscall.ECONNREFUSED
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	})
	sick := site(t, func(w http.ResponseWriter, r *http.Request) {
		assert.True(t, strings.HasPrefix(r.Host, "shop.invalid:"), r.Host)
		assert.Empty(t, r.Header.Get("X-Key"))
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	front := site(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "k", r.Header.Get("X-Key"))
		otherPort := strings.Replace(sick, "127.0.0.1", "shop.invalid", 1)
		next := map[string]string{"/": "http://shop.invalid/health", "/health": otherPort}
		http.Redirect(w, r, next[r.URL.Path], http.StatusFound)
	})
	headers := with{"Host": "shop.invalid", "X-Key": "k"}
	result := b.Do(once(get(with{"url": front, "follow_redirects": true, "headers": headers})))
	assert.Contains(t, result.Message, "503 Service Unavailable")
}
