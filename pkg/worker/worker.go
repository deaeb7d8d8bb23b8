// Package worker holds all the bus handling of a service that acts on a backend: its lease, its tasks and their
// deadlines, secrets, and the events that it publishes. The service supplies one Func for each action.
//
// One copy of a worker holds each backend. A standby that takes over continues the same tries, so a Func must be safe
// to call again at any point, and must keep nothing that it cannot read back from the backend.
// Where the backend cannot tell what was done, Task.Remember stores a note in the run's log.
package worker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// Config is what every worker needs. Only Conn is required.
type Config struct {
	Conn *nats.Conn
	// Backend is the name by which a stage's `via` picks this worker. Empty serves the stages that have none.
	Backend string
	// Settings are the worker's own settings for this backend. Read them with action.ReadSettings.
	Settings action.Values
	// Secrets is the directory in which {secret: NAME} is looked up.
	Secrets string
	// Allow, if set, is asked before a plan gets what it names, and refuses it with an error. The kind is "actions",
	// "secrets" or "model", or one that the service asks about itself. A source is the action "source.NAME".
	Allow func(kind, name string) error
	// Holder identifies this copy in its lease. Leave it empty unless something else, such as a lock on an embedded
	// store, ensures that no other live process uses the same: a successor then need not wait for the lease to expire.
	Holder string
	// Clock drives deadlines and polls, and need not agree with the coordinator's. A fake clock, which is one with an
	// Advance method, must be the coordinator's too. Leases and network timeouts use real time.
	Clock clockwork.Clock
	Log   zerolog.Logger
	// OnTry, if set, is called before the first look of each try. It returns nil, or Fail to end the try.
	// Rehearsals use it to set their faults up.
	OnTry func(*Task) error
}

// Func takes one look at a target, and at most the steps towards its goal that need no waiting. It returns
//
//   - nil, when the target is as the parameters ask;
//   - Waiting or Working, to be called again after Wake or the action's interval;
//   - Fail or Ignore, to end the try;
//   - any other error, when the backend could not be asked. That says nothing about the target: it is called again.
//
// A panic fails the try with api.ReasonWorkerFault.
// At the deadline ctx ends, and the Func is called once more with Task.Last set. References to secrets in the
// parameters have been replaced by their values, and those values are scrubbed from whatever is reported or logged.
type Func[P any] func(ctx context.Context, t *Task, params P) error

// Worker serves the actions of one service on one backend.
type Worker struct {
	cfg      Config
	js       jetstream.JetStream // set by Run
	service  action.Service
	handlers map[string]handler
	requests map[string]bus.Handler // by subject
	watchers []func(context.Context) error
	outbox   outbox
	log      zerolog.Logger // cfg.Log, scrubbed

	downloads *cache[string, []byte] // the large parameters and the files that a stage's targets share
	derived   *cache[derivation, any]

	latestReading atomic.Pointer[reading] // see eventTime
	// damage is set while the worker stands by because the store is damaged.
	damage atomic.Pointer[api.Error]
	// waits counts the waits for descriptors that hold tries up. Those of the watchers hold up all, through sharedWaits.
	waits       atomic.Int64
	sharedWaits descriptors.Relay
	// readingSecret keeps a thousand tries from having a file open at once.
	readingSecret sync.Mutex

	credentials kept
	// Files are remembered apart, so that their bulk pushes no password out.
	lookedUp, files remembered

	mu       sync.Mutex
	byTarget map[string][]*try
}

type look func(context.Context, *Task) error

type handler struct {
	effect action.Effect
	every  time.Duration
	bind   func(action.Params) (look, error)
}

// New returns a worker with no actions. Add them with Handle, then call Run.
func New(cfg Config, service action.Service) *Worker {
	if cfg.Clock == nil {
		cfg.Clock = clockwork.NewRealClock()
	}
	if cfg.Backend == "" {
		cfg.Backend = task.DefaultBackend
	}
	cfg.Log = cfg.Log.With().Str("service", task.Worker(service.Name, cfg.Backend)).Logger()
	w := &Worker{
		cfg: cfg, service: service, outbox: newOutbox(),
		downloads: newCache[string, []byte](16), derived: newCache[derivation, any](32),
		handlers: map[string]handler{}, requests: map[string]bus.Handler{}, byTarget: map[string][]*try{},
	}
	w.log = w.scrub().logger()
	w.Answer(task.AllowSubject(w.name()), bus.JSON(w.vet))
	w.Doctor(func(context.Context) (string, error) { return "runs, and has no backend to try", nil })
	return w
}

// name is that of the worker's lease, and the one by which reports know it.
func (w *Worker) name() string { return task.Worker(w.service.Name, w.cfg.Backend) }

// Handle makes fn serve an action. A try that is waiting is looked at again every so often, and whenever it is woken.
func Handle[P any](w *Worker, spec action.Spec[P], every time.Duration, fn Func[P]) {
	bind := func(params action.Params) (look, error) {
		p, err := spec.Decode(params)
		return func(ctx context.Context, t *Task) error { return fn(ctx, t, p) }, err
	}
	w.handlers[spec.Name] = handler{effect: spec.Effect, every: every, bind: bind}
}

// Answer makes handle serve a request for as long as the worker holds its backend.
func (w *Worker) Answer(subject string, handle bus.Handler) { w.requests[subject] = w.guard(handle) }

// Watch adds a function that runs for as long as the worker holds its backend, and again each time it regains it.
// It should ride out the backend's faults: if it returns an error, the worker gives up its lease and starts over.
// If it panics, it alone is started again.
func (w *Worker) Watch(watch func(ctx context.Context) error) { w.watchers = append(w.watchers, watch) }

// Clock returns the worker's clock, which is never nil.
func (w *Worker) Clock() clockwork.Clock { return w.cfg.Clock }

// Log returns the worker's logger, which scrubs secrets.
func (w *Worker) Log() *zerolog.Logger { return &w.log }

// Conceal has a text, or each text in a decoded JSON value, scrubbed from whatever the worker reports or logs from now
// on. It is for the backend's credentials.
func (w *Worker) Conceal(value any) { w.credentials.add(value) }

func (w *Worker) scrub() scrubber { return scrubber{w: w} }

// Wake has every open try of a target looked at again. A look that is under way is followed by another.
func (w *Worker) Wake(target string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range w.byTarget[target] {
		t.wakeUp()
	}
}

// HasTry tells whether a target has an open try.
func (w *Worker) HasTry(target string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.byTarget[target]) > 0
}

// Targets returns the targets that have an open try, in no order.
func (w *Worker) Targets() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	targets := make([]string, 0, len(w.byTarget))
	for target := range w.byTarget {
		targets = append(targets, target)
	}
	return targets
}

// Publish queues muster.event.<the service's noun>.<what>.<name>, and never blocks. Events are stored in the order
// they were queued. An event that cannot be stored, as for its name or its size, is logged and dropped.
func (w *Worker) Publish(what, name string, fact api.Fact) {
	fact.Message = w.scrub().message(fact.Message)
	fact.State, fact.Previous = shorten(fact.State, maxMessage), shorten(fact.Previous, maxMessage)
	fact.Address, fact.Parent, fact.SameAs = word(fact.Address), word(fact.Parent), word(fact.SameAs)
	w.Announce(what, name, fact)
}

// Announce is Publish for an event whose data is no Fact. The data must marshal to JSON, and hold no secret.
func (w *Worker) Announce(what, name string, data any) {
	if e, ok := w.encode(what, name, w.eventTime(), data); ok {
		w.outbox.add(e)
	}
}

// Run serves until ctx ends, as a standby whenever another copy holds the backend.
func (w *Worker) Run(ctx context.Context) error {
	js, _ := jetstream.New(w.cfg.Conn) // only an option can make it fail
	w.js = js
	claim := lease.Claim{Name: w.name(), Holder: w.cfg.Holder, Log: w.cfg.Log}
	lease.Hold(ctx, js, claim, func(ctx context.Context, held *lease.Lease) error {
		defer w.outbox.clear()
		g, ctx := errgroup.WithContext(logPanics(ctx, &w.log))
		g.Go(func() error { return w.outbox.send(ctx, js, w.cfg.Log) })
		g.Go(func() error { return w.follow(ctx, js, held) })
		g.Go(func() error { return bus.Serve(ctx, w.cfg.Conn, w.service.Name, w.requests) })
		for _, watch := range w.watchers {
			g.Go(func() error { return w.keepWatching(w.sharedWaits.Context(ctx), watch) })
		}
		return g.Wait()
	})
	return nil
}
