// Package dashboard serves a web page that shows the runs and the fleet. It only reads: it follows the run log, looks
// a host's events up, and asks the coordinator what `muster status` would.
package dashboard

import (
	"context"
	"crypto/tls"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/services/dashboard/internal/board"
	"github.com/muster-fleet/muster/services/dashboard/internal/web"
)

// DefaultAddress is where the dashboard listens unless it is told otherwise.
const DefaultAddress = "127.0.0.1:4280"

// Config configures the service. Conn and Listener are required.
type Config struct {
	Conn *nats.Conn
	// Listener is closed when Run returns.
	Listener net.Listener
	// Password, if set, is asked of every browser, with any user name. A listener beyond loopback needs one.
	Password string
	// Hosts are the names by which browsers may reach it, besides localhost and the address that they connect to.
	Hosts []string
	// Clock is the coordinator's. The default is the real one.
	Clock clockwork.Clock
	Log   zerolog.Logger
}

// Listen opens a listener for Run. It refuses an address beyond loopback, before binding it, unless there is a password.
// With a TLS configuration, it serves HTTPS.
func Listen(address, password string, secure *tls.Config) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("the dashboard needs a host:port, such as %s: %w", DefaultAddress, err)
	}
	if err := checkExposure(resolved, password); err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("the dashboard cannot %w", err)
	}
	if secure != nil {
		return tls.NewListener(listener, secure), nil
	}
	return listener, nil
}

func checkExposure(address net.Addr, password string) error {
	if tcp, ok := address.(*net.TCPAddr); password != "" || (ok && tcp.IP.IsLoopback()) {
		return nil
	}
	return fmt.Errorf("other machines could read the dashboard on %s: set MUSTER_DASHBOARD_PASSWORD, or listen on %s",
		address, DefaultAddress)
}

// Run serves until ctx ends. It outlasts the absence of NATS and of the coordinator, and says so on the page.
func Run(ctx context.Context, cfg Config) error {
	defer cfg.Listener.Close()
	if err := checkExposure(cfg.Listener.Addr(), cfg.Password); err != nil {
		return err
	}
	if cfg.Clock == nil {
		cfg.Clock = clockwork.NewRealClock()
	}
	log := cfg.Log.With().Str("service", "dashboard").Logger()
	boards := board.New(cfg.Conn, cfg.Clock, log)
	defer boards.Close()
	server := &http.Server{
		Handler:           web.Guard(web.Handler(boards), cfg.Hosts, cfg.Password),
		ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 2 * time.Minute, IdleTimeout: 2 * time.Minute,
		ErrorLog: stdlog.New(log, "", 0),
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	log.Info().Stringer("address", cfg.Listener.Addr()).Msg("listening")
	if err := server.Serve(cfg.Listener); ctx.Err() == nil {
		return err
	}
	return nil
}
