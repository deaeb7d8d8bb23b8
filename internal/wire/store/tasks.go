package store

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// Task is a task message as it was read from the log.
type Task struct {
	task.Message
	To task.Address
	// Sequence and Stored are those of the message's bundle. Stored is by the NATS server's clock.
	Sequence uint64
	Stored   time.Time
}

// EachTask calls handle for each task in a message of the log, whose subject must match a task.Address.Filter.
func EachTask(m Message, handle func(Task)) error {
	messages, err := task.Decode(m.Subject, m.Data)
	if err != nil {
		return err
	}
	to := task.AddressOf(m.Subject)
	for message := range messages {
		handle(Task{message, to, m.Sequence, m.Stored})
	}
	return nil
}

// OpenTasks holds the latest message about each open try.
type OpenTasks map[task.Key]Task

// Apply adds, updates or removes a try, as the message says.
func (open OpenTasks) Apply(t Task) {
	if t.Closed {
		delete(open, t.Key())
	} else {
		open[t.Key()] = t
	}
}

// ReadOpenTasks returns a run's open tries. It skips a bundle that it cannot decode.
func ReadOpenTasks(ctx context.Context, js jetstream.JetStream, run string) (OpenTasks, error) {
	open := OpenTasks{}
	return open, Read(ctx, js, Query{Stream: api.StreamLog, Subjects: task.Address{Run: run}.Filter()}, func(m Message) error {
		_ = EachTask(m, open.Apply)
		return nil
	})
}

// ReadOpenTask returns the try with the given id from the bundle at a sequence. It returns an *api.Error if that bundle
// opens no such try, or if the try has ended since. It reads only four messages, however large the run is.
func ReadOpenTask(ctx context.Context, js jetstream.JetStream, sequence uint64, id string) (Task, error) {
	notOpen := api.Errorf(api.CodeNotFound, "the try %.80q is not open", id)
	log, err := js.Stream(ctx, api.StreamLog)
	if err != nil {
		return Task{}, err
	}
	m, err := log.GetMsg(ctx, max(sequence, 1))
	if errors.Is(err, jetstream.ErrMsgNotFound) || (err == nil && !task.IsSubject(m.Subject)) {
		return Task{}, notOpen
	}
	if err != nil {
		return Task{}, err
	}
	var t Task
	stored := Message{Subject: m.Subject, Data: m.Data, Sequence: m.Sequence, Stored: m.Time}
	if err := EachTask(stored, func(other Task) {
		if other.ID == id || (t.ID != "" && other.Key() == t.Key()) {
			t = other
		}
	}); err != nil {
		return Task{}, err
	}
	if t.ID == "" || t.ID != id {
		return Task{}, notOpen
	}
	for _, end := range []api.Record{
		{Run: t.Run, Kind: api.KindAgain, Stage: t.Stage, Target: t.Target},
		{Run: t.Run, Kind: api.KindEnded, Stage: t.Stage, Target: t.Target},
		{Run: t.Run, Kind: api.KindFinished},
	} {
		last, err := ReadLast(ctx, js, api.StreamLog, end.Subject(), &struct{}{})
		if err != nil {
			return Task{}, err
		}
		if last > sequence {
			return Task{}, notOpen
		}
	}
	return t, nil
}
