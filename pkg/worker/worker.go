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
	"golang.org/x/sync/semaphore"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// Config connects a worker to muster. [Main] fills it in and passes it to your [Serve] function. Only Conn is required.
type Config struct {
	// Conn is the connection to NATS, such as [bus.Connect] returns.
	Conn *nats.Conn
	// Backend tells workers of the same service apart, such as one for each of two MAAS regions. A stage picks a backend
	// with `via`. The backend "default" serves the stages that have no `via`; New takes an empty Backend to mean that.
	Backend string
	// Declaration, if set, lists the worker's actions, sources and settings. [Worker.Run] then refuses to start unless each
	// declared action and source has a handler. The values of the secret settings are masked. [Main] sets this field.
	Declaration *action.Worker
	// Settings are the worker's settings for this backend. Read them with [action.ReadSettings].
	Settings action.Values
	// Secrets is a directory. A parameter {secret: NAME} gets its value from the file NAME in that directory.
	Secrets string
	// Allow, if set, decides what plans may use, and returns an error to refuse. The kind is "actions", "secrets", "model",
	// or any other kind that your code passes to [Worker.Allow]. A source of targets is checked as the action
	// "source.NAME".
	Allow func(kind, name string) error
	// Holder identifies this copy of the worker in its lease, and is random if left empty. A process with the same Holder
	// takes the lease over at once, without waiting for it to expire. So set Holder only if something else, such as a file
	// lock, ensures that two live processes never use the same value.
	Holder string
	// Clock drives deadlines and polls, and defaults to the real clock. It need not show the same time as the coordinator's
	// clock. A fake clock (any clock with an Advance method) must be shared with the coordinator. Leases and network
	// timeouts always use real time.
	Clock clockwork.Clock
	// Log receives the worker's log. Write to it through [Task.Log] or [Worker.Log], which mask secrets.
	Log zerolog.Logger
	// OnTry, if set, is called at the start of each try, before the action's [Func]. It returns nil to let the try go on, or
	// an error from [Fail] to fail the try. Rehearsals use OnTry to inject failures.
	OnTry func(*Task) error

	// onRun, if set, is called once Run has checked the worker against its Declaration.
	onRun func()
}

// Func takes one look at a target, and at most the steps towards its goal that need no waiting. It returns
//
//   - nil, when the target is as the parameters ask;
//   - [Waiting] or [Working], to be called again after the action's interval or after [Worker.Wake];
//   - [Fail] or [Ignore], to end the try;
//   - any other error, when the backend could not be asked. Such an error says nothing about the target, so the Func is
//     called again, with a backoff from 1 to 30 seconds.
//
// At the try's deadline ctx ends, and the Func is called once more with [Task.Last] true. A panic fails the try with
// [api.ReasonWorkerFault].
//
// References to secrets in params have already been replaced by their values. The worker masks those values in
// everything that it reports or logs.
//
// Each try has its own goroutine, so a Func runs concurrently for different targets. The looks of one try never overlap.
type Func[P any] func(ctx context.Context, t *Task, params P) error

// Worker serves the actions of one service on one backend. Create it with [New]. Call [Handle], [Supply], Answer, Watch
// and Doctor before Run. The other methods are safe for concurrent use at any time.
type Worker struct {
	cfg      Config
	js       jetstream.JetStream // set by Run
	service  action.Service
	handlers map[string]handler
	requests map[string]bus.Handler // by subject
	watchers []func(context.Context) error
	outbox   outbox
	texts    textSender
	contacts contacts
	log      zerolog.Logger // cfg.Log, with secrets masked

	downloads *cache[string, []byte]  // large parameters and files, which a stage's targets share
	derived   *cache[derivedKey, any] // the results of FromPlan

	eventClock atomic.Pointer[remoteClock] // see eventTime
	// damage is set while the worker stands by because the store is damaged.
	damage atomic.Pointer[api.Error]
	// descriptorWaits is the number of waits for file descriptors that are in progress, over all tries.
	descriptorWaits atomic.Int64
	// watcherWaits pauses the timeout of every try while a function from Watch waits for file descriptors.
	watcherWaits descriptors.Relay
	// secretFileMu lets only one try read a secret at a time, so that a thousand tries do not open a thousand files.
	secretFileMu sync.Mutex

	credentials permanentSecrets // from Conceal
	// The contents of files have a set of their own, so that a large file does not evict the passwords.
	recentSecrets, recentFiles recentSecrets

	mu       sync.Mutex
	byTarget map[string][]*try // the tries whose goroutines are running
}

// boundFunc is a Func with its parameters filled in.
type boundFunc func(context.Context, *Task) error

// handler is an action that was registered with Handle.
type handler struct {
	effect   action.Effect
	interval time.Duration
	bind     func(action.Params) (boundFunc, error)
	check    func(action.Params) (time.Duration, error)
	programs []string // the keys of the parameters that are programs
}

// New returns a worker with no actions. Add them with [Handle], then call [Worker.Run].
func New(cfg Config, service action.Service) *Worker {
	if cfg.Clock == nil {
		cfg.Clock = clockwork.NewRealClock()
	}
	if cfg.Backend == "" {
		cfg.Backend = task.DefaultBackend
	}
	cfg.Log = cfg.Log.With().Str("service", task.Worker(service.Name, cfg.Backend)).Logger()
	w := &Worker{
		cfg: cfg, service: service, outbox: newOutbox(), texts: textSender{inFlight: semaphore.NewWeighted(maxTextInFlight)},
		downloads: newCache[string, []byte](16), derived: newCache[derivedKey, any](32),
		handlers: map[string]handler{}, requests: map[string]bus.Handler{}, byTarget: map[string][]*try{},
	}
	w.log = w.scrub().logger()
	for _, secret := range cfg.secretSettings() {
		w.Conceal(secret)
	}
	w.Answer(task.AllowSubject(w.name()), bus.JSON(w.checkPlan))
	w.Doctor(func(context.Context) (string, error) { return "running; it has no backend check", nil })
	return w
}

// name returns the worker's name in its lease and in reports, such as "maas-watcher/east".
func (w *Worker) name() string { return task.Worker(w.service.Name, w.cfg.Backend) }

// Handle registers fn as the Func of an action. While fn returns [Waiting] or [Working], it is called again after each
// interval, and after each [Worker.Wake] of its target.
func Handle[P any](w *Worker, spec action.Spec[P], interval time.Duration, fn Func[P]) {
	bind := func(params action.Params) (boundFunc, error) {
		p, err := spec.Decode(params)
		return func(ctx context.Context, t *Task) error { return fn(ctx, t, p) }, err
	}
	w.handlers[spec.Name] = handler{
		effect: spec.Effect, interval: interval, bind: bind, check: spec.Action().Check, programs: programKeys[P](),
	}
}

// Answer registers a handler for NATS requests on a subject. Only the active copy of the worker answers.
func (w *Worker) Answer(subject string, handle bus.Handler) { w.requests[subject] = w.guard(handle) }

// Watch registers a background function, such as one that follows the backend's events. The function starts each time
// this copy of the worker becomes active, and its ctx ends when the copy loses its lease.
//
// The function should retry the backend's errors itself. If it returns an error, the worker gives up its lease and
// starts over. If it panics, only the function is restarted.
func (w *Worker) Watch(watch func(ctx context.Context) error) { w.watchers = append(w.watchers, watch) }

// Clock returns the worker's clock, which is never nil.
func (w *Worker) Clock() clockwork.Clock { return w.cfg.Clock }

// Log returns the worker's logger, which masks secrets. In a [Func], use [Task.Log].
func (w *Worker) Log() *zerolog.Logger { return &w.log }

// Conceal masks a secret in everything that the worker reports or logs from now on. Call it with the backend's
// credentials. The value is a string, or a decoded JSON value whose strings and numbers are all secret. A secret of
// fewer than 4 bytes is not masked.
func (w *Worker) Conceal(value any) { w.credentials.add(value) }

func (w *Worker) scrub() scrubber { return scrubber{w: w} }

// Wake makes each open try of a target call its [Func] now, without waiting for the interval. Call it when the backend
// reports that the target has changed. If the Func is already running, it is called again as soon as it returns.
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

// Publish reports something that the worker has seen, such as a machine's new status. The event's subject is
// muster.event.<the service's noun>.<what>.<name>. Secrets in fact.Message are masked.
//
// Publish queues the event and never blocks. Events are stored in the order in which they were queued. An event that
// cannot be stored, because its name is invalid or it is too large, is logged and dropped.
func (w *Worker) Publish(what, name string, fact api.Fact) {
	fact.Message = w.scrub().message(fact.Message)
	fact.State, fact.Previous = shorten(fact.State, maxMessage), shorten(fact.Previous, maxMessage)
	fact.Address, fact.Parent = dropIfTooLong(fact.Address), dropIfTooLong(fact.Parent)
	fact.SameAs, fact.Minion = dropIfTooLong(fact.SameAs), w.scrub().message(fact.Minion)
	w.Announce(what, name, fact)
}

// Announce is like Publish, but takes any data that marshals to JSON. It masks nothing, so the data must hold no secret.
func (w *Worker) Announce(what, name string, data any) {
	if e, ok := w.encode(what, name, w.eventTime(), data); ok {
		w.outbox.add(e)
	}
}

// Run serves until ctx ends, and then returns nil. It stands by while another copy of the worker holds the backend's
// lease. It retries after any error from NATS.
func (w *Worker) Run(ctx context.Context) error {
	if err := w.checkDeclaration(); err != nil {
		return err
	}
	if w.cfg.onRun != nil {
		w.cfg.onRun()
	}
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
			g.Go(func() error { return w.keepWatching(w.watcherWaits.Context(ctx), watch) })
		}
		return g.Wait()
	})
	return nil
}
