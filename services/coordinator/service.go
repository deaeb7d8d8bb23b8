// Package coordinator decides every run: it reads the workers' events and the users' commands, writes its decisions
// to the log, and answers muster.api.run.* and muster.api.hosts.get.
package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/service/daemon"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/coordinator/internal/leader"
)

// Name is the coordinator's name on the bus, and that of its lease.
const Name = leader.Name

// defaultGrace leaves time for a standby worker to take over and check the target once more.
const defaultGrace = 2 * time.Minute

// Config configures the service. Only Conn is required.
type Config struct {
	Conn *nats.Conn
	// Catalog holds the workers that a new plan may use. A run that has started does not need it.
	Catalog action.Catalog
	Store   store.Layout
	// Retain is how long a finished run is kept. Zero keeps finished runs forever.
	Retain time.Duration
	// Grace is how long past a deadline a worker may take to report.
	Grace time.Duration
	// Simulated marks every new run as a rehearsal.
	Simulated bool
	// OneUser says that every command comes from the same person, as in a run without a server.
	OneUser bool
	// LocalUser, if set, is recorded in place of the NATS user "operator". An embedded run names the operating system's user.
	LocalUser string
	// ReadOnly makes the coordinator answer queries only, without a lease. No other process may have the store open.
	ReadOnly bool
	// AroundSweep, if set, wraps each deletion of old blobs and files, and must call sweep. It lets a caller that monitors
	// the store's files tell these deletions from damage.
	AroundSweep func(sweep func() error) error
	// Holder identifies this process in the lease. It defaults to a random id.
	Holder string
	// Clock measures the plans' timeouts and delays. It defaults to the real clock.
	Clock clockwork.Clock
	Log   zerolog.Logger
}

// Run serves until ctx ends. While another coordinator holds the lease, it waits as a standby.
func Run(ctx context.Context, cfg Config) error {
	js, err := jetstream.New(cfg.Conn)
	if err != nil {
		return fmt.Errorf("open JetStream: %w", err)
	}
	log := cfg.Log.With().Str("service", Name).Logger()
	options := leader.Config{
		JS: js, Clock: cfg.Clock, Log: log, Grace: cmp.Or(cfg.Grace, defaultGrace), Retain: cfg.Retain, Simulated: cfg.Simulated,
		Catalog: cfg.Catalog, AroundSweep: cfg.AroundSweep, Senders: sender.Rules{LocalUser: cfg.LocalUser}, OneUser: cfg.OneUser,
	}
	if options.Clock == nil {
		options.Clock = clockwork.NewRealClock()
	}
	if options.AroundSweep == nil {
		options.AroundSweep = func(sweep func() error) error { return sweep() }
	}
	if cfg.ReadOnly {
		if err := leader.Lead(ctx, options); ctx.Err() == nil {
			return err
		}
		return nil
	}
	options.Senders.Required, err = sender.Stamps(ctx, cfg.Conn)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	var streamsReady bool // the streams have been set up since the last term
	prepare := func(ctx context.Context) error {
		err := servers.Check(cfg.Conn)
		if err == nil {
			err = store.Ensure(ctx, js, cfg.Store)
		}
		streamsReady = err == nil
		return err
	}
	claim := lease.Claim{Name: Name, Holder: cfg.Holder, Log: log, Prepare: prepare}
	lease.Hold(ctx, js, claim, func(ctx context.Context, held *lease.Lease) error {
		if !streamsReady {
			if err := prepare(ctx); err != nil {
				log.Warn().Err(err).Msg("cannot update the streams; using them as they are")
			}
		}
		streamsReady = false // a stream may be deleted or changed before the next term
		options.Leads = held.Valid
		return leader.Lead(ctx, options)
	})
	return nil
}

// Serve calls Run with the process's settings.
func Serve(ctx context.Context, p daemon.Process) error {
	s := p.Settings
	return Run(ctx, Config{Conn: p.Conn, Catalog: s.Catalog, Store: s.Store, Retain: s.Retain, Grace: s.Grace, Log: p.Log})
}
