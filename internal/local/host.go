package local

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/access"
	"github.com/muster-fleet/muster/internal/broker"
	"github.com/muster-fleet/muster/internal/lease"
	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/worker"
)

// holder is the same in each process, so that one which follows a killed one need not wait out its leases.
// The store's lock keeps two from living at once.
const holder = "embedded"

// Host is a NATS server in this process, and the services that run beside it. Each has a connection of its own.
type Host struct {
	// Conn is for the caller's use, with an operator's rights.
	Conn *nats.Conn
	// Failed gives the error of the first service that has found its settings wrong.
	Failed chan error

	broker   *broker.Broker
	log      zerolog.Logger
	clock    clockwork.Clock
	ctx      context.Context //nolint:containedctx // the services' lifetime, which Close ends
	stop     context.CancelFunc
	services sync.WaitGroup
}

// Open starts a server on the store. With an address to listen on, other processes can reach it.
func (l *Lock) Open(listen string, secure *tls.Config, log zerolog.Logger) (*Host, error) {
	note, err := l.Note()
	if err != nil {
		return nil, err
	}
	h, err := start(broker.Config{Dir: string(l.Store), Listen: listen, TLS: secure, Secret: note.Secret, Log: log})
	if err != nil || listen == "" {
		return h, err
	}
	at := Address{Host: h.broker.Address(), Everywhere: h.broker.Everywhere()}
	if secure != nil {
		at.Certificate = secure.Certificates[0].Certificate[0]
	}
	data, _ := json.Marshal(at)
	if err := renameio.WriteFile(l.path("address"), data, 0o600); err != nil {
		h.Close()
		return nil, fmt.Errorf("note the address: %w", err)
	}
	return h, nil
}

// Scratch starts a server that keeps nothing and opens no port, for services on the given clock.
func Scratch(clock clockwork.Clock, log zerolog.Logger) (*Host, error) {
	dir, err := os.MkdirTemp("", "muster-")
	if err != nil {
		return nil, err
	}
	h, err := start(broker.Config{Dir: dir, Log: log})
	if err != nil {
		return nil, err
	}
	stop := h.stop
	h.clock, h.stop = clock, func() {
		stop()
		_ = os.RemoveAll(dir) // it holds only empty directories
	}
	return h, nil
}

func start(cfg broker.Config) (*Host, error) {
	server, err := broker.Start(cfg)
	if err != nil {
		return nil, err
	}
	h := &Host{broker: server, log: cfg.Log, Failed: make(chan error, 1)}
	if h.Conn, err = server.Connect(access.Operator); err != nil {
		server.Stop()
		return nil, err
	}
	h.ctx, h.stop = context.WithCancel(context.Background())
	return h, nil
}

// Prepare lays the streams out before any service asks for them.
func (h *Host) Prepare(ctx context.Context, layout store.Layout) error {
	conn, err := h.broker.Connect(access.Coordinator)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, _ := jetstream.New(conn) // only an option can make it fail
	return store.Ensure(ctx, js, layout)
}

// JetStream returns the streams' side of Conn.
func (h *Host) JetStream() jetstream.JetStream {
	js, _ := jetstream.New(h.Conn) // only an option can make it fail
	return js
}

// Service is a service that is ready to run.
type Service struct {
	// Name is that of its lease. A service without one is not waited for.
	Name string
	// User is whose rights it has. The default is the service that Name names, or else the operator.
	User string
	Run  func(context.Context, worker.Config) error
}

// Serve starts services, and returns once each holds its lease or one has found its settings wrong.
func (h *Host) Serve(ctx context.Context, services ...Service) error {
	for _, s := range services {
		service, _ := Split(s.Name)
		conn, err := h.broker.Connect(cmp.Or(s.User, service, access.Operator))
		if err != nil {
			return err
		}
		h.services.Go(func() {
			defer conn.Close()
			if err := s.Run(h.ctx, worker.Config{Conn: conn, Holder: holder, Clock: h.clock, Log: h.log}); err != nil {
				select {
				case h.Failed <- fmt.Errorf("%s: %w", s.Name, err):
				default:
				}
			}
		})
	}
	for _, s := range services {
		for held := s.Name == ""; !held; held, _ = lease.Held(ctx, h.JetStream(), s.Name) {
			select {
			case err := <-h.Failed:
				return err
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(5 * time.Millisecond):
			}
		}
	}
	return nil
}

// Close stops the services, and then the server.
func (h *Host) Close() {
	h.stop()
	h.services.Wait()
	h.Conn.Close()
	h.broker.Stop()
}
