// Package daemon has the main function of a service that runs as a separate executable.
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

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/service/monitor"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/service/version"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
)

// Program describes an executable.
type Program struct {
	// Name is the name of the service.
	Name string
	// Catalog holds the workers whose settings may appear in muster.yaml. If Partial is true, the file may also have the
	// settings of other workers, which are skipped.
	Catalog action.Catalog
	Partial bool
}

// Process is what a service needs to run.
type Process struct {
	Settings *settings.Settings
	Conn     *nats.Conn
	Log      zerolog.Logger
}

// errNoBus marks a NATS error that reconnecting cannot fix.
var errNoBus = errors.New("cannot use the bus")

// Main reads the settings, connects to NATS, and calls serve. The context ends on SIGINT or SIGTERM.
func (p Program) Main(serve func(context.Context, Process) error) { Exit(p.Name, p.run(serve)) }

// Exit ends the process: with status 0 if err is nil, and otherwise with status 2 after printing err.
func Exit(service string, err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "muster-%s: %v\n", service, err)
		os.Exit(2)
	}
	os.Exit(0)
}

func (p Program) run(serve func(context.Context, Process) error) error {
	service := p.Name
	config := flag.String("config", "", "the settings `file` (default muster.yaml); MUSTER_* variables override it")
	server := flag.String("server", "", "the NATS server's `URL`, or several separated by commas (default $NATS_URL)")
	backend := flag.String("backend", "", "the backend's `name`, which a stage selects with via")
	showVersion := flag.Bool("version", false, "print the version")
	flag.Parse()
	if flag.NArg() > 0 {
		return errors.New("this program takes no arguments, only flags; see -help")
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
		return errors.New("no NATS server is configured: set NATS_URL, or pass -server")
	}
	if err := s.Lacks(service, s.Backend); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	log := s.Logger(os.Stderr, zerolog.InfoLevel)
	// essential matches the subjects for taking a lease and creating the streams. The service cannot work if its NATS user is
	// denied those.
	essential := regexp.MustCompile(`\$KV\.` + lease.Bucket + `|STREAM\.(CREATE|UPDATE)`)
	// The client retries four times a second, for ever. Log the connection error only every 30 seconds.
	sampled := log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 30 * time.Second})
	conn, err := s.Connect(service, nats.RetryOnFailedConnect(true),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { sampled.Warn().Err(err).Msg("cannot connect to NATS") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			log.Warn().Err(err).Msg("NATS reported an error")
			if errors.Is(err, nats.ErrPermissionViolation) && essential.MatchString(err.Error()) {
				fail(fmt.Errorf("%w: this NATS user may not act as %s; connect as the user %[2]s", errNoBus, service))
			}
		}),
		nats.ClosedHandler(func(conn *nats.Conn) {
			fail(errors.Join(fmt.Errorf("%w: NATS closed the connection permanently", errNoBus), conn.LastError()))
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

// watchHealth checks NATS every two seconds, and logs each new problem. It also runs while this coordinator is a standby.
// Only a coordinator may inspect every stream, so the other NATS users depend on its check to learn of some problems.
func watchHealth(ctx context.Context, conn *nats.Conn, log zerolog.Logger) {
	js, _ := jetstream.New(conn) // only an option can make it fail
	for logged := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
		}
		switch err := store.CheckHealth(ctx, js); {
		case err == nil && logged != "":
			logged = ""
			log.Info().Msg("the bus works again")
		case err != nil && err.Error() != logged && ctx.Err() == nil:
			logged = err.Error()
			log.Error().Err(err).Msg("the bus cannot carry runs")
		}
	}
}
