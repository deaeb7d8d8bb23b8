package embedded

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/worker"
)

// holder is the same in each process, so that one which follows a killed one need not wait out its leases.
// The store's lock keeps two from living at once.
const holder = "embedded"

// Host is a NATS server in this process, and the services that run beside it. Each has a connection of its own.
type Host struct {
	// Conn is for the caller's use, with an operator's rights.
	Conn *nats.Conn
	// Failed gives the error of the first service that has found its settings wrong, or that of a failed disk.
	Failed chan error

	broker   *broker.Broker
	own      jetstream.JetStream // with the coordinator's rights
	log      zerolog.Logger
	clock    clockwork.Clock
	ctx      context.Context //nolint:containedctx // the services' lifetime, which Close ends
	stop     context.CancelFunc
	services sync.WaitGroup

	store          Store           // empty if the host keeps nothing
	disk           context.Context //nolint:containedctx // ends, and ends ctx, with the cause of a failed write
	failDisk       context.CancelCauseFunc
	checkpointLock sync.Mutex
	checkpoint     checkpoint
	laidOut        bool
}

// hostKey finds the host in the context of its services.
type hostKey struct{}

const tryAgain = "try again"

// Open checks and mends the store's files, and starts a server on them. With an address to listen on, other processes
// can reach it, unless the store is damaged. Call Prepare next.
func (l *Lock) Open(workers action.Catalog, listen string, secure *tls.Config, log zerolog.Logger) (*Host, error) {
	found, err := l.inspect()
	if err != nil {
		return nil, err
	}
	if err = l.tryDisk(roomToStart); err == nil {
		err = found.mend(log)
	}
	if err != nil {
		return nil, l.unwritable(err, tryAgain)
	}
	note, err := l.Note()
	if err != nil {
		return nil, err
	}
	if len(found.checkpoint.Damage) > 0 {
		listen = "" // a worker on another machine would read its tasks before the damage has been reported
	}
	h := &Host{store: l.Store, checkpoint: found.checkpoint}
	err = h.startNATS(broker.Config{
		Dir: string(l.Store), Listen: listen, TLS: secure, Workers: workers, Secret: note.Secret,
		Log: log, OnWriteError: h.diskFailed,
	})
	if err != nil {
		return nil, err
	} else if listen == "" {
		return h, nil
	}
	at := Address{Host: h.broker.Address(), Everywhere: h.broker.Everywhere()}
	if secure != nil {
		at.Certificate = secure.Certificates[0].Certificate[0]
	}
	data, _ := json.Marshal(at)
	if err := l.writeFile("address", data); err != nil {
		h.Close()
		return nil, l.unwritable(err, tryAgain)
	}
	return h, nil
}

// Scratch starts a server that keeps nothing, for services on the given clock. It opens a port only if listen is set.
func Scratch(workers action.Catalog, listen string, clock clockwork.Clock, log zerolog.Logger) (*Host, error) {
	dir, err := os.MkdirTemp("", "muster-")
	if err != nil {
		return nil, err
	}
	h := new(Host)
	if err := h.startNATS(broker.Config{Dir: dir, Listen: listen, Workers: workers, Log: log}); err != nil {
		return nil, err
	}
	stop := h.stop
	h.clock, h.stop = clock, func() {
		stop()
		_ = os.RemoveAll(dir) // it holds only empty directories
	}
	return h, nil
}

func (h *Host) startNATS(cfg broker.Config) (err error) {
	h.log, h.Failed = cfg.Log, make(chan error, 1)
	h.disk, h.failDisk = context.WithCancelCause(context.Background())
	h.ctx, h.stop = context.WithCancel(context.WithValue(h.disk, hostKey{}, h))
	if h.broker, err = broker.Start(cfg); err != nil {
		return cmp.Or(context.Cause(h.disk), err)
	}
	own, err := h.connect(access.Coordinator)
	if err == nil {
		h.own, _ = jetstream.New(own) // only an option can make it fail
		h.Conn, err = h.connect(access.Operator)
	}
	if err != nil {
		own.Close()
		h.broker.Stop()
	}
	return err
}

// connect opens a connection that closes when the disk fails, so that nobody waits for an answer on it.
func (h *Host) connect(user string) (*nats.Conn, error) {
	conn, err := h.broker.Connect(user)
	if err == nil {
		context.AfterFunc(h.disk, conn.Close)
	}
	return conn, err
}

// Prepare lays the streams out before any service asks for them. It refuses a store that is known to be damaged.
func (h *Host) Prepare(ctx context.Context, layout store.Layout) error {
	if err := h.layOut(ctx, layout); err != nil || h.store == "" {
		return err
	}
	return h.explain(store.CheckIntact(ctx, h.own))
}

func (h *Host) layOut(ctx context.Context, layout store.Layout) error {
	err := store.Ensure(ctx, h.own, layout)
	if h.store == "" {
		return err
	}
	for _, damage := range h.checkpoint.Damage {
		if err == nil {
			err = store.ReportDamage(ctx, h.own, damage)
		}
	}
	if err == nil {
		err = h.updateCheckpoint(ctx, nil)
	}
	if err != nil {
		if cause := h.store.tryDisk(roomToGoOn); cause != nil {
			return h.store.unwritable(cause, tryAgain)
		}
		return h.explain(err)
	}
	h.laidOut = true
	h.watch(ctx)
	return nil
}

// explain puts the cause in place of an error that a failed disk has brought about.
func (h *Host) explain(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(context.Cause(h.disk), h.store.withRun(err))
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
	// child, if set, is an outside worker's program, which runs in place of Run.
	child *child
}

// Serve starts services, and returns once each holds its lease or one has found its settings wrong.
// On a store, a coordinator among them goes first, and the others start only if it finds the log whole.
func (h *Host) Serve(ctx context.Context, services ...Service) error {
	i := slices.IndexFunc(services, func(s Service) bool { return s.User == access.Coordinator })
	if i < 0 || h.store == "" {
		return h.explain(h.start(ctx, services...))
	}
	err := h.start(ctx, services[i])
	if err == nil {
		err = h.awaitCoordinator(ctx)
	}
	if err == nil {
		err = h.start(ctx, slices.Delete(slices.Clone(services), i, i+1)...)
	}
	return h.explain(err)
}

// awaitCoordinator returns once the coordinator answers, which it does only after it has checked and replayed the log.
func (h *Host) awaitCoordinator(ctx context.Context) error {
	for {
		asking, cancel := context.WithTimeout(ctx, 5*time.Second)
		_, err := bus.Request[api.RunList](asking, h.Conn, api.SubjectRunList, api.ListRequest{})
		if cancel(); !errors.Is(err, &api.Error{Code: api.CodeUnavailable}) {
			return err
		}
		if err := h.pause(ctx); err != nil {
			return err
		}
	}
}

// pause is the wait between two looks at a service that is starting.
func (h *Host) pause(ctx context.Context) error {
	select {
	case err := <-h.Failed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(5 * time.Millisecond):
		return nil
	}
}

func (h *Host) fail(err error) {
	select {
	case h.Failed <- err:
	default:
	}
}

func (h *Host) start(ctx context.Context, services ...Service) error {
	for _, s := range services {
		if s.child != nil {
			h.services.Go(func() { h.runChild(s) })
			continue
		}
		service, _ := Split(s.Name)
		conn, err := h.connect(cmp.Or(s.User, service, access.Operator))
		if err != nil {
			return err
		}
		h.services.Go(func() {
			defer conn.Close()
			if err := s.Run(h.ctx, worker.Config{Conn: conn, Holder: holder, Clock: h.clock, Log: h.log}); err != nil {
				h.fail(h.explain(fmt.Errorf("%s: %w", s.Name, err)))
			}
		})
	}
	for _, s := range services {
		for held := s.Name == ""; !held; held, _ = lease.Held(ctx, h.JetStream(), s.Name) {
			if err := h.pause(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// Close stops the services, and then the server.
func (h *Host) Close() {
	h.stop()
	h.services.Wait()
	if h.laidOut {
		_ = h.updateCheckpoint(context.Background(), nil) // failing that, the one before holds
	}
	h.Conn.Close()
	h.own.Conn().Close()
	h.broker.Stop()
}
