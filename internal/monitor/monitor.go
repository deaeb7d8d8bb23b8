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
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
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
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		if _, err := js.Stream(ctx, api.StreamLog); err != nil {
			http.Error(w, "the store does not answer: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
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
