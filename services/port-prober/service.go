// Package portprober serves the health checks: port.wait, http.wait and prometheus.wait. They only read, and make every
// connection through one dialer, which enforces allow.networks.
package portprober

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/backend/trust"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

// Config configures the service.
type Config struct {
	Worker worker.Config
	spec.Settings
	// Dial, if set, replaces the default dialer. The default dialer is what enforces allow.networks.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Serve reads the settings from w, and calls Run with the default dialer.
func Serve(ctx context.Context, w worker.Config) error {
	settings, err := action.ReadSettings[spec.Settings](w.Settings)
	if err != nil {
		return err
	}
	return Run(ctx, Config{Worker: w, Settings: settings})
}

// Run serves until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	if cfg.Worker.Clock == nil {
		cfg.Worker.Clock = clockwork.NewRealClock()
	}
	if cfg.PrometheusURL == "" {
		cfg.Worker.Allow = withoutPrometheus(cfg.Worker.Allow)
	}
	w := worker.New(cfg.Worker, spec.Worker.Service)
	if cfg.Dial == nil {
		cfg.Dial = allow.Dial(w.Allow)
	}
	roots, err := trust.TLSConfig(cfg.HTTPCAFile)
	if err != nil {
		return fmt.Errorf("http.ca_file: %w", err)
	}
	server, err := newPrometheus(cfg)
	if err != nil {
		return err
	}
	if cfg.PrometheusURL != "" {
		w.Conceal(server.credentials())
		w.Doctor(server.doctor)
	}
	worker.Handle(w, spec.Wait, time.Second, cfg.probe)
	worker.Handle(w, spec.HTTP, time.Second, urlCheck{cfg, roots}.wait)
	worker.Handle(w, spec.Prometheus, time.Second, metricCheck{cfg.Worker.Clock, server}.wait)
	return w.Run(ctx)
}

// withoutPrometheus adds prometheus.wait to what the allow lists refuse. A plan that needs Prometheus is then refused
// before it starts, and not after it has changed its first host.
func withoutPrometheus(check func(kind, name string) error) func(kind, name string) error {
	return func(kind, name string) error {
		switch {
		case kind == allow.Actions && name == spec.Prometheus.Name:
			return spec.ErrNoPrometheus
		case check == nil:
			return nil
		}
		return check(kind, name)
	}
}
