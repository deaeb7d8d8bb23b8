// Package monitor serves a process's health and its Prometheus metrics over HTTP.
//
// The package keeps no counters. It reads the figures about runs, services and hosts from the bus at each scrape, so a
// restart or a takeover does not reset them.
package monitor

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
)

// scrapeTimeout is shorter than Prometheus's default timeout for a scrape.
const scrapeTimeout = 5 * time.Second

// Start serves /healthz, /readyz and /metrics on an address until stop is called. It does nothing if the address is
// empty. If site is true, /metrics also has the figures about runs, services and hosts.
func Start(address string, conn *nats.Conn, site bool) (stop func(), _ error) {
	if address == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics at the address in MUSTER_METRICS: %w", err)
	}
	server := &http.Server{Handler: Handler(conn, site), ReadHeaderTimeout: scrapeTimeout}
	go server.Serve(listener) //nolint:errcheck // it ends only when it is closed
	return func() { _ = server.Close() }, nil
}

// Handler returns the HTTP handler that Start serves.
func Handler(conn *nats.Conn, site bool) http.Handler {
	js, _ := jetstream.New(conn) // only an option can make it fail
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	var checks singleflight.Group // concurrent requests share one check, which may connect to every NATS server
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		text, err, _ := checks.Do("", func() (any, error) { return readiness(context.WithoutCancel(r.Context()), js) })
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, text)
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
		defer cancel()
		g := gauges{metrics.NewSet()}
		g.flag(NATSConnected, conn.IsConnected())
		if site {
			err := g.readSite(ctx, js)
			g.flag(ScrapeComplete, err == nil)
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		g.WritePrometheus(w)
		metrics.WriteProcessMetrics(w)
	})
	return mux
}

// readiness returns the body for /readyz, or an error if runs cannot go on. The body is "ok", followed by a line for
// each problem that only slows runs down.
func readiness(ctx context.Context, js jetstream.JetStream) (string, error) {
	if err := store.CheckHealth(ctx, js); err != nil {
		return "", err
	}
	text := strings.TrimSpace("ok\n" + servers.Degraded(ctx, js.Conn()))
	uses := []descriptors.Use{descriptors.Hosts, descriptors.Transfers, descriptors.Backends}
	if slices.ContainsFunc(uses, descriptors.Wanted) {
		text += "\ntargets are waiting for file descriptors: " + descriptors.Shortage()
	}
	return text, nil
}
