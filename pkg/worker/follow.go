package worker

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// follower reads the worker's tasks from the log, and keeps one goroutine running for each open try.
type follower struct {
	w       *Worker
	js      jetstream.JetStream
	lease   *lease.Lease
	tries   map[task.Key]*try // a try that has reported stays here until the coordinator closes it
	running sync.WaitGroup
}

// follow serves tasks until ctx ends. It starts no try until it has caught up with the log, because a later message may
// already have closed a try that it has just read.
func (w *Worker) follow(ctx context.Context, js jetstream.JetStream, held *lease.Lease) error {
	f := &follower{w: w, js: js, lease: held, tries: map[task.Key]*try{}}
	defer f.running.Wait()
	defer w.damage.Store(nil)
	return store.Persist(ctx, func() error { return f.read(ctx) }, func(err error) {
		if w.damage.Load() == nil {
			w.cfg.Log.Warn().Err(err).Msg("cannot read the tasks; retrying")
		}
	})
}

// read reads the worker's stored tasks, and then each new one, until an error occurs.
func (f *follower) read(ctx context.Context) error {
	if f.w.damage.Load() != nil { // there is no point in reading the tasks while the store is still damaged
		if err := f.checkStore(ctx); err != nil {
			return err
		}
	}
	backlog := store.OpenTasks{} // nil once the reader has caught up
	query := store.Query{
		Stream: api.StreamLog, Subjects: task.Address{Service: f.w.service.Name, Backend: f.w.cfg.Backend}.Filter(),
		CaughtUp: func() error {
			defer func() { backlog = nil }()
			return f.applyBacklog(ctx, backlog)
		},
	}
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	f.running.Go(func() { stop(f.awaitDamage(reading)) })
	return store.Follow(reading, f.js, query, func(m store.Message) error {
		if backlog == nil && !f.w.simulated() {
			defer f.w.outbox.expectBurst()() // the bundle's first try may end before its next has started
		}
		if err := store.EachTask(m, func(t store.Task) {
			if backlog != nil {
				backlog.Apply(t)
			} else {
				f.apply(ctx, t, 0, false)
			}
		}); err != nil {
			f.w.cfg.Log.Error().Err(err).Str("subject", m.Subject).
				Msg("cannot read a task; if the coordinator is newer than this worker, upgrade the worker")
			// The bundle may have closed any of its run's tries, and a closed try must not be started again.
			run := task.AddressOf(m.Subject).Run
			maps.DeleteFunc(backlog, func(key task.Key, _ store.Task) bool { return key.Run == run })
		}
		return nil
	})
}

// applyBacklog checks the store, and then makes the running tries match the open ones.
func (f *follower) applyBacklog(ctx context.Context, backlog store.OpenTasks) error {
	if err := f.checkStore(ctx); err != nil {
		return err
	}
	if err := f.dropTasksOfEndedRuns(ctx, backlog); err != nil {
		return err
	}
	bus, err := f.w.busClock(ctx, f.js)
	if err != nil {
		return err
	}
	f.w.eventClock.CompareAndSwap(nil, bus)
	for key := range f.tries {
		if _, open := backlog[key]; !open { // it was closed while the worker was not reading
			f.drop(key)
		}
	}
	for _, t := range backlog {
		f.apply(ctx, t, bus.now().Sub(t.Stored), true)
	}
	return nil
}

// drop cancels a try, and forgets it.
func (f *follower) drop(key task.Key) {
	f.tries[key].cancel()
	delete(f.tries, key)
}

// apply starts, updates or cancels a try, as a task message says. age is how long ago the message was stored. inherited
// is true if the message was already stored when the worker began to read.
func (f *follower) apply(ctx context.Context, stored store.Task, age time.Duration, inherited bool) {
	msg, key := stored.Message, stored.Key()
	current := f.tries[key]
	if current != nil && current.msg.ID != msg.ID {
		f.drop(key)
		current = nil
	}
	if msg.Closed {
		return
	}
	coordinator := f.w.coordinatorClock(msg, age)
	if !inherited {
		f.w.eventClock.Store(coordinator)
	}
	var before api.Result
	if current != nil {
		expired := current.expired.Load()
		if expired == nil || !msg.Resent || !msg.Deadline.After(coordinator.now()) {
			current.update(msg, coordinator, inherited)
			return
		}
		// The try has timed out here, but the coordinator has a later deadline. Start the try again.
		before, inherited = *expired, true
	}
	tryCtx, cancel := context.WithCancel(ctx)
	t := &try{
		w: f.w, js: f.js, lease: f.lease, msg: msg, sequence: stored.Sequence, cancel: cancel,
		wake: make(chan struct{}, 1), notesUpdated: make(chan struct{}, 1),
	}
	t.deadline.set(msg.Deadline, coordinator)
	t.setNotes(msg.Notes)
	t.stopped.Store(msg.Stop)
	t.aborted.Store(msg.Abort)
	f.tries[key] = t
	f.w.track(t)
	t.setStarting(!f.w.simulated()) // a fake clock could move on while the outbox waits
	f.running.Go(func() {
		growStack()
		t.run(tryCtx, inherited, before)
		t.setStarting(false)
		f.w.untrack(t)
		cancel()
		t.task.storeRemainingText(ctx)
	})
}

// update applies a later message about the same try. reread is true if the worker had to start reading its tasks again,
// as after a reconnection.
func (t *try) update(msg task.Message, coordinator *remoteClock, reread bool) {
	t.deadline.set(msg.Deadline, coordinator)
	t.setNotes(msg.Notes)
	if reread || msg.Resent {
		t.reportAgain()
	}
	if msg.Stop {
		t.stopped.Store(true)
		t.aborted.Store(msg.Abort)
		t.wakeUp()
	}
}

func (w *Worker) track(t *try) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byTarget[t.msg.Target] = append(w.byTarget[t.msg.Target], t)
}

func (w *Worker) untrack(t *try) {
	w.mu.Lock()
	defer w.mu.Unlock()
	name := t.msg.Target
	w.byTarget[name] = slices.DeleteFunc(w.byTarget[name], func(o *try) bool { return o == t })
	if len(w.byTarget[name]) == 0 {
		delete(w.byTarget, name)
	}
}

// growStack makes the runtime enlarge a new goroutine's stack in one step, while the stack is nearly empty. A try would
// otherwise outgrow its stack several times, and each time the runtime would copy and adjust every frame.
//
//go:noinline
func growStack() {
	var frame [10 << 10]byte
	runtime.KeepAlive(&frame)
}
