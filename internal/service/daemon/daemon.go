// Package daemon is the main function of a service that runs as an executable of its own.
package daemon

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/service/monitor"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/service/version"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
)

// Program describes an executable.
type Program struct {
	// Name is the service's.
	Name string
	// Catalog holds the workers whose settings muster.yaml may have. Partial says that there may be others.
	Catalog action.Catalog
	Partial bool
}

// Process is what a service needs to run.
type Process struct {
	Settings *settings.Settings
	Conn     *nats.Conn
	Log      zerolog.Logger
}

var errNoBus = errors.New("cannot go on")

// Main reads the settings, connects to NATS, and calls serve. The context ends on SIGINT or SIGTERM.
func (p Program) Main(serve func(context.Context, Process) error) { Exit(p.Name, p.run(serve)) }

// Exit ends the process. After an error it prints that error, and exits with 2.
func Exit(service string, err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "muster-%s: %v\n", service, err)
		os.Exit(2)
	}
	os.Exit(0)
}

func (p Program) run(serve func(context.Context, Process) error) error {
	service := p.Name
	config := flag.String("config", "", "the settings `file` (default muster.yaml); MUSTER_* variables win over it")
	server := flag.String("server", "", "the NATS server's `URL`, or several with commas between (default $NATS_URL)")
	backend := flag.String("backend", "", "serve the stages whose via has this `name`")
	showVersion := flag.Bool("version", false, "print the version")
	if flag.Parse(); flag.NArg() > 0 {
		return errors.New("takes no arguments; see -help")
	}
	if *showVersion {
		_, err := fmt.Printf("muster-%s version %s\n", service, version.Running())
		return err
	}
	load := settings.Load
	if p.Partial {
		load = settings.LoadPartial
	}
	s, err := load(p.Catalog, map[string]string{"config": *config, "server": *server, "backend": *backend}, os.LookupEnv)
	if err != nil {
		return err
	}
	if !s.HasServer() {
		return errors.New("no NATS server is named: set NATS_URL, or pass -server")
	}
	if err := s.Lacks(service, s.Backend); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	log := s.Logger(os.Stderr, zerolog.InfoLevel)
	vital := regexp.MustCompile(`\$KV\.` + lease.Bucket + `|STREAM\.(CREATE|UPDATE)`)
	// It tries four times a second for as long as it takes, so the reason is given only now and then.
	seldom := log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 30 * time.Second})
	conn, err := s.Connect(service, nats.RetryOnFailedConnect(true),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { seldom.Warn().Err(err).Msg("cannot connect to NATS") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if log.Warn().Err(err).Msg("NATS"); errors.Is(err, nats.ErrPermissionViolation) && vital.MatchString(err.Error()) {
				fail(fmt.Errorf("%w: this NATS user may not act as %s; connect as the user of that name", errNoBus, service))
			}
		}),
		nats.ClosedHandler(func(conn *nats.Conn) {
			fail(errors.Join(fmt.Errorf("%w: NATS closed the connection for good", errNoBus), conn.LastError()))
		}))
	if err != nil {
		return err
	}
	defer conn.Close()
	stopMonitor, err := monitor.Start(s.Metrics, conn, service == "coordinator")
	if err != nil {
		return err
	}
	defer stopMonitor()
	if service == "coordinator" {
		go watchHealth(ctx, conn, log)
	}
	s.Allow.Serve(service)
	err = serve(ctx, Process{s, conn, log})
	if errors.Is(context.Cause(ctx), errNoBus) {
		return context.Cause(ctx)
	}
	return err
}

// watchHealth logs each fault of the bus. It also runs while no coordinator can lead, because other users learn of some
// faults only from a coordinator's check.
func watchHealth(ctx context.Context, conn *nats.Conn, log zerolog.Logger) {
	js, _ := jetstream.New(conn) // only an option can make it fail
	for said := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
		}
		switch err := store.CheckHealth(ctx, js); {
		case err == nil && said != "":
			said = ""
			log.Info().Msg("the bus works again")
		case err != nil && err.Error() != said && ctx.Err() == nil:
			said = err.Error()
			log.Error().Err(err).Msg("the bus cannot carry runs")
		}
	}
}
