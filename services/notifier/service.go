// Package notifier tells webhooks when a run ends, waits for approval or loses targets.
//
// It works in two steps. The collector reads the run log, and stores each notification in the webhook's queue in
// MUSTER_NOTIFY, in one atomic write with how far it has read. Each webhook's sender posts what is queued, and deletes a
// notification only once the receiver has accepted it. So a crash can repeat a notification, but cannot lose one.
//
// Nothing is kept in a consumer on the log, because any user who may read the log can delete its consumers.
package notifier

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/service/daemon"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// Name is the notifier's name on the bus, and that of its lease.
const Name = "notifier"

// Config configures the service. Only Conn is required.
type Config struct {
	Conn     *nats.Conn
	Webhooks []settings.Webhook
	// KeepQueues makes it an error if the store has notifications for a webhook that is not in Webhooks. By default they
	// are dropped.
	KeepQueues bool
	// Holder identifies this process in the lease. It defaults to a random id.
	Holder string
	// Clock measures the delays between notifications, and their age. It defaults to the real clock.
	Clock clockwork.Clock
	Log   zerolog.Logger
}

// Notifier is the service.
type Notifier struct {
	cfg     Config
	js      jetstream.JetStream
	created time.Time
	// hurry makes the collector read the log without waiting for its next turn.
	hurry chan struct{}
	// draining is set during Drain, and makes the collector queue losses without gathering more.
	draining atomic.Bool
	// problems maps a webhook's number to why its last delivery failed, until one succeeds.
	problems sync.Map
}

// New returns a notifier. A webhook that the store does not know yet hears of everything that happens from this moment on.
func New(cfg Config) *Notifier {
	if cfg.Clock == nil {
		cfg.Clock = clockwork.NewRealClock()
	}
	cfg.Log = cfg.Log.With().Str("service", Name).Logger()
	js, _ := jetstream.New(cfg.Conn) // only an option can make it fail
	return &Notifier{cfg: cfg, js: js, created: time.Now(), hurry: make(chan struct{}, 1)}
}

// Serve runs a notifier with the process's settings.
func Serve(ctx context.Context, p daemon.Process) error {
	if p.Settings.Notify == nil {
		return errors.New("no webhook is configured: set `notify` in muster.yaml, or MUSTER_NOTIFY_URL")
	}
	New(Config{Conn: p.Conn, Webhooks: p.Settings.Notify, Log: p.Log}).Run(ctx)
	return nil
}

// Register stores the list of webhooks, as Run does when it gets the lease. A program that has the store to itself calls
// it before the coordinator starts, so that even a kill in the first instant loses nothing.
func (n *Notifier) Register(ctx context.Context) error {
	_, err := n.openOutbox(ctx)
	return err
}

// Run serves until ctx ends. While another notifier holds the lease, it waits as a standby.
func (n *Notifier) Run(ctx context.Context) {
	claim := lease.Claim{Name: Name, Holder: n.cfg.Holder, Log: n.cfg.Log}
	lease.Hold(ctx, n.js, claim, func(ctx context.Context, held *lease.Lease) error {
		box, err := n.openOutbox(ctx)
		if err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		c := &collector{Notifier: n, box: box}
		for i, webhook := range n.cfg.Webhooks {
			s := n.newSender(webhook, box.queue(i), held.Valid)
			c.senders = append(c.senders, s)
			group.Go(func() error { return s.run(ctx) })
		}
		group.Go(func() error { return c.run(ctx) })
		group.Go(func() error {
			return bus.Serve(ctx, n.cfg.Conn, Name, map[string]bus.Handler{api.DoctorSubject(Name): n.diagnose})
		})
		return group.Wait()
	})
}

// Drain waits until the webhooks have accepted everything that has happened so far. If ctx ends first, it returns an error
// that says what is left. Run must be running.
func (n *Notifier) Drain(ctx context.Context) error {
	if len(n.cfg.Webhooks) == 0 {
		return nil
	}
	log, err := store.Info(ctx, n.js, api.StreamLog, "")
	if err != nil {
		return err
	}
	n.draining.Store(true)
	defer n.draining.Store(false)
	left := errors.New("the notifier has not caught up with the run")
	for {
		wake(n.hurry)
		// In this order, because a notification is queued before the bookmark passes its record.
		bookmark, bookmarkErr := store.ReadBookmark(ctx, n.js)
		_, queued, err := store.Notifications(ctx, n.js)
		switch {
		case err != nil || bookmarkErr != nil:
		case queued > 0:
			left = errors.New(n.describe(queued))
		case bookmark.Read >= log.State.LastSeq:
			return nil
		}
		select {
		case <-ctx.Done():
			return left
		case <-time.After(25 * time.Millisecond):
		}
	}
}

// diagnose answers `muster doctor`. It posts nothing, since a receiver would show a test message to people.
func (n *Notifier) diagnose(ctx context.Context, _ []byte) (any, error) {
	_, queued, err := store.Notifications(ctx, n.js)
	if err != nil {
		return nil, err
	}
	return api.Finding{Service: Name, OK: queued == 0 || len(n.failures()) == 0, Message: n.describe(queued)}, nil
}

func (n *Notifier) describe(queued int) string {
	if queued == 0 {
		return "no notification is waiting"
	}
	return strings.Join(append([]string{count(queued, "notification") + " not delivered yet"}, n.failures()...), "; ")
}

func (n *Notifier) failures() (texts []string) {
	for _, webhook := range n.cfg.Webhooks {
		if problem, failed := n.problems.Load(webhook.Number); failed {
			texts = append(texts, fmt.Sprintf("webhook %d: %s", webhook.Number, problem))
		}
	}
	return texts
}

// wake signals on a channel that has room for one signal.
func wake(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
