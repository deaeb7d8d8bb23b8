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
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/coordinator/internal/leader"
)

// Name is the coordinator's name on the bus, and that of its lease.
const Name = leader.Name

// defaultGrace allows for a worker's takeover and its last look.
const defaultGrace = 2 * time.Minute

// Config configures the service. Only Conn is required.
type Config struct {
	Conn *nats.Conn
	// Catalog holds the workers that a new plan may use. A run that has started does not need it.
	Catalog action.Catalog
	Store   store.Layout
	// Retain is how long a finished run is kept. Zero keeps it for ever.
	Retain time.Duration
	// Grace is how long past a deadline a worker may take to report.
	Grace time.Duration
	// Simulated marks the runs that start as rehearsals.
	Simulated bool
	// ReadOnly answers questions about a store that nobody else has open, and decides nothing.
	ReadOnly bool
	// AroundSweep, if set, must call sweep, which deletes old blobs and files. It is for whoever watches the store's files.
	AroundSweep func(sweep func() error) error
	// Holder and Clock are as for a worker.
	Holder string
	Clock  clockwork.Clock
	Log    zerolog.Logger
}

// Run serves until ctx ends, as a standby whenever another coordinator leads.
func Run(ctx context.Context, cfg Config) error {
	js, err := jetstream.New(cfg.Conn)
	if err != nil {
		return fmt.Errorf("open JetStream: %w", err)
	}
	log := cfg.Log.With().Str("service", Name).Logger()
	options := leader.Config{
		JS: js, Clock: cfg.Clock, Log: log, Grace: cmp.Or(cfg.Grace, defaultGrace), Retain: cfg.Retain, Simulated: cfg.Simulated,
		Catalog: cfg.Catalog,
	}
	if options.Clock == nil {
		options.Clock = clockwork.NewRealClock()
	}
	if options.AroundSweep = cfg.AroundSweep; options.AroundSweep == nil {
		options.AroundSweep = func(sweep func() error) error { return sweep() }
	}
	if cfg.ReadOnly {
		if err := leader.Lead(ctx, options); ctx.Err() == nil {
			return err
		}
		return nil
	}
	var laidOut bool
	prepare := func(ctx context.Context) error {
		err := servers.Check(cfg.Conn)
		if err == nil {
			err = store.Ensure(ctx, js, cfg.Store)
		}
		laidOut = err == nil
		return err
	}
	claim := lease.Claim{Name: Name, Holder: cfg.Holder, Log: log, Prepare: prepare}
	lease.Hold(ctx, js, claim, func(ctx context.Context, held *lease.Lease) error {
		if !laidOut {
			if err := prepare(ctx); err != nil {
				log.Warn().Err(err).Msg("leaving the streams as they are")
			}
		}
		options.Leads, laidOut = held.Valid, false // a stream may be missing or changed by the next term
		return leader.Lead(ctx, options)
	})
	return nil
}

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, p daemon.Process) error {
	s := p.Settings
	return Run(ctx, Config{Conn: p.Conn, Catalog: s.Catalog, Store: s.Store, Retain: s.Retain, Grace: s.Grace, Log: p.Log})
}
