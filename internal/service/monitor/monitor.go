// Package monitor serves a process's health and its Prometheus metrics over HTTP.
//
// It counts nothing itself. The figures about the site are read from the bus at each scrape, so they are the same
// after a restart or a takeover.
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

// patience keeps within Prometheus's default for a scrape.
const patience = 5 * time.Second

// Start serves /healthz, /readyz and /metrics on an address, if one is given, until stop is called.
// site adds the figures about runs, services and hosts to those of the process.
func Start(address string, conn *nats.Conn, site bool) (stop func(), _ error) {
	if address == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("MUSTER_METRICS: %w", err)
	}
	server := &http.Server{Handler: Handler(conn, site), ReadHeaderTimeout: patience}
	go server.Serve(listener) //nolint:errcheck // it ends only when it is closed
	return func() { _ = server.Close() }, nil
}

// Handler is what Start serves.
func Handler(conn *nats.Conn, site bool) http.Handler {
	js, _ := jetstream.New(conn) // only an option can make it fail
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	var checks singleflight.Group // a check of a cluster in trouble connects to every server
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		text, err, _ := checks.Do("", func() (any, error) { return readiness(context.WithoutCancel(r.Context()), js) })
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, text)
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		g := gauges{metrics.NewSet()}
		if g.flag("muster_nats_connected", conn.IsConnected()); site {
			g.flag("muster_scrape_complete", g.readSite(ctx, js) == nil)
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		g.WritePrometheus(w)
		metrics.WriteProcessMetrics(w)
	})
	return mux
}

// readiness says "ok" also of a fault that only slows runs down, and then names it.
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
