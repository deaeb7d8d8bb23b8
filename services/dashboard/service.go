// Package dashboard serves a read-only web page that shows the runs and the fleet. It gets its data from the run log,
// the event stream, and the same coordinator requests that `muster status` makes.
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

// DefaultAddress is the address on which the dashboard listens by default.
const DefaultAddress = "127.0.0.1:4280"

// Stores are the embedded stores of a data directory.
type Stores = web.Stores

// Store is one of the Stores, opened for reading.
type Store = web.Store

// Config configures the service. Listener and Password are required, and so is either Conn or Stores.
type Config struct {
	Conn *nats.Conn
	// EnvCommand is the `muster env` command that gives the URL of the server behind Conn, if that server is embedded.
	EnvCommand string
	// Stores, if set, are shown in place of the server behind Conn.
	Stores Stores
	// Listener is closed when Run returns.
	Listener net.Listener
	// Password is required from every browser, through HTTP basic authentication. Any user name is accepted.
	Password string
	// Hosts lists the host names that browsers may use to reach the dashboard. localhost and the IP address that the
	// browser connected to are always allowed.
	Hosts []string
	// Clock must be the coordinator's clock. The default is the real clock.
	Clock clockwork.Clock
	Log   zerolog.Logger
}

// Run serves the dashboard until ctx ends. It keeps running while NATS or the coordinator is down, and the page then
// shows a warning.
func Run(ctx context.Context, cfg Config) error {
	defer cfg.Listener.Close()
	if cfg.Password == "" {
		return errors.New("the dashboard needs a password")
	}
	if cfg.Clock == nil {
		cfg.Clock = clockwork.NewRealClock()
	}
	log := cfg.Log.With().Str("service", "dashboard").Logger()
	var handler http.Handler
	if cfg.Stores != nil {
		router := web.NewRouter(cfg.Stores, log)
		defer router.Close()
		handler = router
	} else {
		boards := board.New(cfg.Conn, cfg.Clock, log)
		defer boards.Close()
		boards.EnvCommand = cfg.EnvCommand
		handler = web.Handler(boards)
	}
	server := &http.Server{
		Handler:           web.Guard(handler, cfg.Hosts, cfg.Password),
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
