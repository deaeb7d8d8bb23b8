// Package dashboard serves a web page that shows the runs and the fleet. It only reads: it follows the run log, looks
// a host's events up, and asks the coordinator what `muster status` would.
package dashboard

import (
	"context"
	"errors"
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

// Config configures the service. Conn, Listener and Password are required.
type Config struct {
	Conn *nats.Conn
	// Listener is closed when Run returns.
	Listener net.Listener
	// Password is asked of every browser, with any user name.
	Password string
	// Hosts are the names by which browsers may reach it, besides localhost and the address that they connect to.
	Hosts []string
	// Clock is the coordinator's. The default is the real one.
	Clock clockwork.Clock
	Log   zerolog.Logger
}

// Run serves until ctx ends. It outlasts the absence of NATS and of the coordinator, and says so on the page.
func Run(ctx context.Context, cfg Config) error {
	defer cfg.Listener.Close()
	if cfg.Password == "" {
		return errors.New("the dashboard needs a password")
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
