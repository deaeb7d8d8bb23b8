package embedded

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"os"
	"sync"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/notifier"
)

// HostConfig configures a Host. Every field is optional.
type HostConfig struct {
	// Catalog lists the workers that get a NATS user.
	Catalog action.Catalog
	// Listen is the host:port on which other processes can connect. If it is empty, the server opens no port.
	Listen string
	// TLS secures that port. An in-memory host ignores it.
	TLS *tls.Config
	// Clock is the services' clock. The default is the real clock.
	Clock clockwork.Clock
	Log   zerolog.Logger
	// OnDiskFailure is called if a write to the store fails after Prepare has created the streams. The server then stops,
	// so the caller should give up any request that is waiting for an answer.
	OnDiskFailure func(error)
	// Scratch is set if the store is a Copy. See broker.Config.
	Scratch bool
}

// Host is a NATS server in this process, together with the services that run beside it. Each service has its own
// connection to the server.
type Host struct {
	// Conn is a connection with the operator's permissions, for the caller to use.
	Conn *nats.Conn
	// Failed delivers the first fatal error: a service has rejected its settings, or the disk has failed.
	Failed chan error

	broker        *broker.Broker
	coordinatorJS jetstream.JetStream // connected as the coordinator, who may manage the streams
	log           zerolog.Logger
	clock         clockwork.Clock
	ctx           context.Context //nolint:containedctx // the services' lifetime; Close cancels it
	stop          context.CancelFunc
	services      sync.WaitGroup
	notifier      *notifier.Notifier // nil unless StartNotifier has started one

	store          Store           // empty for an in-memory host
	diskCtx        context.Context //nolint:containedctx // the parent of ctx; a failed write cancels it with the error
	cancelDiskCtx  context.CancelCauseFunc
	onDiskFailure  func(error)
	checkpointLock sync.Mutex
	checkpoint     checkpoint
	hasStreams     bool // whether ensureStreams has succeeded on a store
}

// Open checks the store's files, fixes those that NATS could not open, and starts a server on them. If the store has
// lost data, the server opens no port, whatever cfg.Listen says. Call Prepare next.
func (l *Lock) Open(cfg HostConfig) (*Host, error) {
	found, err := l.inspect()
	if err != nil {
		return nil, err
	}
	if err := l.probeDisk(minSpaceToOpen); err != nil {
		return nil, l.writeError(err, tryAgain)
	}
	if err := found.applyFixes(cfg.Log); err != nil {
		return nil, l.writeError(err, tryAgain)
	}
	metadata, err := l.Metadata()
	if err != nil {
		return nil, err
	}
	if len(found.checkpoint.Damage) > 0 {
		// With a port open, a worker on another machine could read its tasks before the damage has been reported.
		cfg.Listen = ""
	}
	h := &Host{store: l.Store, checkpoint: found.checkpoint, clock: cfg.Clock, onDiskFailure: cfg.OnDiskFailure}
	err = h.startNATS(broker.Config{
		Dir: string(l.Store), Listen: cfg.Listen, TLS: cfg.TLS, Workers: cfg.Catalog, Secret: metadata.Secret,
		Log: cfg.Log, OnWriteError: h.diskFailed, Scratch: cfg.Scratch,
	})
	if err != nil {
		return nil, err
	}
	if cfg.Listen == "" {
		return h, nil
	}
	if l.isServer() {
		if err := h.serveNamedUsers(); err != nil {
			h.Close()
			return nil, err
		}
	}
	address := Address{Host: h.broker.Address(), Everywhere: h.broker.Everywhere()}
	if cfg.TLS != nil {
		address.Certificate = cfg.TLS.Certificates[0].Certificate[0]
	}
	data, _ := json.Marshal(address) // cannot fail
	if err := l.writeFile(addressFile, data); err != nil {
		h.Close()
		return nil, l.writeError(err, tryAgain)
	}
	return h, nil
}

// StartInMemory starts a server that has no store. Everything on the server is lost when the host closes.
func StartInMemory(cfg HostConfig) (*Host, error) {
	dir, err := os.MkdirTemp("", "muster-")
	if err != nil {
		return nil, err
	}
	h := &Host{clock: cfg.Clock}
	if err := h.startNATS(broker.Config{Dir: dir, Listen: cfg.Listen, Workers: cfg.Catalog, Log: cfg.Log}); err != nil {
		return nil, err
	}
	stopServices := h.stop
	h.stop = func() {
		stopServices()
		_ = os.RemoveAll(dir) // NATS has created only empty directories there
	}
	return h, nil
}

func (h *Host) startNATS(cfg broker.Config) (err error) {
	h.log, h.Failed = cfg.Log, make(chan error, 1)
	h.diskCtx, h.cancelDiskCtx = context.WithCancelCause(context.Background())
	h.ctx, h.stop = context.WithCancel(h.diskCtx)
	h.broker, err = broker.Start(cfg)
	if err != nil {
		return cmp.Or(context.Cause(h.diskCtx), err)
	}
	coordinatorConn, err := h.connect(access.Coordinator)
	if err == nil {
		h.coordinatorJS, _ = jetstream.New(coordinatorConn) // cannot fail without options
		h.Conn, err = h.connect(access.Operator)
	}
	if err != nil {
		coordinatorConn.Close()
		h.broker.Stop()
	}
	return err
}

// connect opens a connection to the host's server. The connection closes if the disk fails, so that no request waits
// for an answer that will never come.
func (h *Host) connect(user string) (*nats.Conn, error) {
	conn, err := h.broker.Connect(user)
	if err == nil {
		context.AfterFunc(h.diskCtx, conn.Close)
	}
	return conn, err
}

// Prepare creates muster's streams, so that they exist before any service starts. It returns an error for a store that
// is known to be damaged.
func (h *Host) Prepare(ctx context.Context, layout store.Layout) error {
	if err := h.ensureStreams(ctx, layout); err != nil || h.store == "" {
		return err
	}
	return h.rootCause(store.CheckIntact(ctx, h.coordinatorJS))
}

// ensureStreams creates or updates the streams. On a store, it also reports any recorded damage to the services, and
// starts to watch the disk.
func (h *Host) ensureStreams(ctx context.Context, layout store.Layout) error {
	err := store.Ensure(ctx, h.coordinatorJS, layout)
	if h.store == "" {
		return err
	}
	for _, damage := range h.checkpoint.Damage {
		if err == nil {
			err = store.ReportDamage(ctx, h.coordinatorJS, damage)
		}
	}
	if err == nil {
		err = h.updateCheckpoint(ctx, nil)
	}
	if err != nil {
		if cause := h.store.probeDisk(minSpaceToRun); cause != nil {
			return h.store.writeError(cause, tryAgain)
		}
		return h.rootCause(err)
	}
	h.hasStreams = true
	h.services.Go(h.watchDisk)
	return nil
}

// rootCause returns the error to show to the user in place of err. If the disk has failed, that is the disk's error,
// because err is then only a symptom. If the store is damaged, the error names the command that repairs this store.
func (h *Host) rootCause(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(context.Cause(h.diskCtx), h.store.completeRepairCommand(err))
}

// JetStream returns a JetStream client that uses Conn.
func (h *Host) JetStream() jetstream.JetStream {
	js, _ := jetstream.New(h.Conn) // cannot fail without options
	return js
}

// Close stops the services, and then the server.
func (h *Host) Close() {
	h.stop()
	h.services.Wait()
	if h.hasStreams {
		_ = h.updateCheckpoint(context.Background(), nil) // if this fails, the previous checkpoint is still valid
	}
	h.Conn.Close()
	h.coordinatorJS.Conn().Close()
	h.broker.Stop()
}
