package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// follower keeps one goroutine running for each open try.
type follower struct {
	w       *Worker
	js      jetstream.JetStream
	held    *lease.Lease
	tries   map[string]*try // by subject; a try stays until it is closed, also once it has reported
	running sync.WaitGroup
}

type storedTask struct {
	task.Message
	sequence uint64
	at       time.Time // by the NATS server's clock
}

var closedTask = storedTask{Message: task.Message{Closed: true}}

// follow serves tasks until ctx ends. It acts on nothing until it has caught up with the log, where a try that it has
// just read may already be closed.
func (w *Worker) follow(ctx context.Context, js jetstream.JetStream, held *lease.Lease) error {
	f := &follower{w: w, js: js, held: held, tries: map[string]*try{}}
	defer f.running.Wait()
	defer w.damage.Store(nil)
	return store.Persist(ctx, func() error { return f.read(ctx) }, func(err error) {
		if w.damage.Load() == nil {
			w.cfg.Log.Warn().Err(err).Msg("reading the tasks again")
		}
	})
}

func (f *follower) read(ctx context.Context) error {
	if f.w.damage.Load() != nil { // this spares reading all tasks for nothing
		if err := f.checkStore(ctx); err != nil {
			return err
		}
	}
	// A try that is not read again has been closed and purged.
	backlog := map[string]storedTask{}
	for subject := range f.tries {
		backlog[subject] = closedTask
	}
	query := store.Query{
		Stream: api.StreamLog, Subjects: task.Subject(f.w.service.Name, f.w.cfg.Backend, "*", "*", ">"), Latest: true,
		CaughtUp: func() error {
			defer func() { backlog = nil }()
			return f.takeUp(ctx, backlog)
		},
	}
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	f.running.Go(func() { stop(f.awaitDamage(reading)) })
	return store.Follow(reading, f.js, query, func(m store.Message) error {
		msg, err := task.Decode(m.Data)
		switch {
		case err != nil:
			f.w.cfg.Log.Error().Err(err).Str("subject", m.Subject).
				Msg("cannot read a task; if the coordinator is newer than this worker, upgrade the worker")
		case backlog != nil:
			backlog[m.Subject] = storedTask{msg, m.Sequence, m.Stored}
		default:
			f.apply(ctx, m.Subject, msg, 0, false)
		}
		return nil
	})
}

// takeUp applies the last message on each subject.
func (f *follower) takeUp(ctx context.Context, backlog map[string]storedTask) error {
	if err := f.checkStore(ctx); err != nil {
		return err
	}
	if err := f.closeEnded(ctx, backlog); err != nil {
		return err
	}
	bus, err := f.w.busClock(ctx, f.js)
	if err != nil {
		return err
	}
	f.w.latestReading.CompareAndSwap(nil, bus)
	for subject, msg := range backlog {
		f.apply(ctx, subject, msg.Message, bus.now().Sub(msg.at), true)
	}
	return nil
}

// apply takes up a message that was stored so long ago.
func (f *follower) apply(ctx context.Context, subject string, msg task.Message, age time.Duration, inherited bool) {
	current := f.tries[subject]
	if current != nil && current.msg.ID != msg.ID {
		current.cancel()
		delete(f.tries, subject)
		current = nil
	}
	if msg.Closed {
		return
	}
	theirs := f.w.coordinatorClock(msg, age)
	if !inherited {
		f.w.latestReading.Store(theirs)
	}
	var before api.Result
	if current != nil {
		expired := current.expired.Load()
		if expired == nil || !msg.Resent || !msg.Deadline.After(theirs.now()) {
			current.update(msg, theirs, inherited)
			return
		}
		before, inherited = *expired, true
	}
	ctx, cancel := context.WithCancel(ctx)
	t := &try{
		w: f.w, js: f.js, held: f.held, msg: msg, cancel: cancel, wake: make(chan struct{}, 1), noted: make(chan struct{}, 1),
	}
	t.deadline.set(msg.Deadline, theirs)
	t.setNotes(msg.Notes)
	t.stopped.Store(msg.Stop)
	f.tries[subject] = t
	f.w.track(t)
	f.running.Go(func() {
		defer cancel()
		defer f.w.forget(t)
		t.run(ctx, inherited, before)
	})
}

// update takes a further message about the try. reread tells that the reading of tasks had been interrupted.
func (t *try) update(msg task.Message, theirs *reading, reread bool) {
	t.deadline.set(msg.Deadline, theirs)
	t.setNotes(msg.Notes)
	if reread || msg.Resent {
		t.reportAgain()
	}
	if msg.Stop {
		t.stopped.Store(true)
		t.wakeUp()
	}
}

func (w *Worker) track(t *try) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byTarget[t.msg.Target] = append(w.byTarget[t.msg.Target], t)
}

func (w *Worker) forget(t *try) {
	w.mu.Lock()
	defer w.mu.Unlock()
	name := t.msg.Target
	w.byTarget[name] = slices.DeleteFunc(w.byTarget[name], func(o *try) bool { return o == t })
	if len(w.byTarget[name]) == 0 {
		delete(w.byTarget, name)
	}
}
