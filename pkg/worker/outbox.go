package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxEvent limits the size of an event's body. By default, NATS accepts messages of up to 1 MiB.
const maxEvent = 512 << 10

// A batch costs NATS as much as a hundred events in it. So if at least minBurst tries have just started, the outbox waits
// for their results. It waits for at most maxBurstWait, in real time.
const (
	minBurst     = 16
	maxBurstWait = 40 * time.Millisecond
	burstPoll    = 2 * time.Millisecond
)

// event is an encoded event that is ready to be stored.
type event struct {
	subject string
	body    []byte
	// fallbacks are smaller versions of the body. They are tried in order if the bus refuses the body as too large.
	fallbacks [][]byte
}

// encode builds an event. If the event has an invalid name, cannot be encoded or is too large, encode logs that and
// returns false.
func (w *Worker) encode(what, name string, at time.Time, data any) (event, bool) {
	e := api.NewEvent(uuid.NewString(), w.name(), w.service.Noun, what, name, data)
	e.Time = at.UTC()
	body, err := json.Marshal(e)
	if len(body) > maxEvent {
		err = fmt.Errorf("the event takes %d bytes, and the limit is %d", len(body), maxEvent)
	}
	if err := cmp.Or(api.CheckToken(what), api.CheckName(name), err); err != nil {
		w.log.Warn().Err(err).Msgf("not publishing the event %.80q about %.80q", what, name)
		return event{}, false
	}
	return event{subject: api.EventSubject(w.service.Noun, what, name), body: body}, true
}

// outbox is a queue that stores events in order. The server syncs its disk after each write, so the events that queue up
// during one write are sent together as the next batch. A batch whose acknowledgement is lost is sent again, so readers
// of events must tolerate duplicates.
type outbox struct {
	mu     sync.Mutex
	queue  []event
	filled chan struct{} // signalled by add
	// starting counts the tries whose first look has not ended. It affects only when a batch is sent.
	starting atomic.Int64
}

func newOutbox() outbox { return outbox{filled: make(chan struct{}, 1)} }

func (o *outbox) add(e event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = append(o.queue, e)
	select {
	case o.filled <- struct{}{}:
	default:
	}
}

// clear drops the unsent events. It is called when this worker stops being the active copy. The next active copy reads
// the backend again, and reports the current state.
func (o *outbox) clear() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = nil
}

func (o *outbox) length() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.queue)
}

// take removes the next batch from the queue.
func (o *outbox) take() []event {
	o.mu.Lock()
	defer o.mu.Unlock()
	n, size := 0, 0
	for n < min(len(o.queue), store.BatchMessages) && size < store.BatchBytes {
		size += len(o.queue[n].body)
		n++
	}
	batch := o.queue[:n:n]
	o.queue = o.queue[n:]
	if len(o.queue) == 0 {
		o.queue = nil // an empty slice would keep the sent events in memory
	}
	return batch
}

func (o *outbox) send(ctx context.Context, js jetstream.JetStream, log zerolog.Logger) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-o.filled:
		}
		for o.length() > 0 {
			o.awaitBurst(ctx)
			if err := storeBatch(ctx, js, o.take(), log); err != nil {
				return err
			}
		}
	}
}

// expectBurst makes the outbox act as if many tries were starting, until done is called.
func (o *outbox) expectBurst() (done func()) {
	o.starting.Add(minBurst)
	return func() { o.starting.Add(-minBurst) }
}

// awaitBurst lets the next batch fill up while many tries are starting.
func (o *outbox) awaitBurst(ctx context.Context) {
	if o.starting.Load() < minBurst {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, maxBurstWait)
	defer cancel()
	for ctx.Err() == nil && o.starting.Load() > 0 && o.length() < store.BatchMessages {
		select {
		case <-ctx.Done():
		case <-time.After(burstPoll):
		}
	}
}

// storeBatch stores events, and returns an error only if ctx has ended. It splits a failed batch in halves and retries
// each, because the server does not say which event it refused.
func storeBatch(ctx context.Context, js jetstream.JetStream, batch []event, log zerolog.Logger) error {
	if len(batch) == 1 {
		return storeEvent(ctx, js, batch[0], log)
	}
	messages := make([]*nats.Msg, len(batch))
	for i, e := range batch {
		messages[i] = &nats.Msg{Subject: e.subject, Data: e.body}
	}
	if _, err := store.Append(ctx, js, messages); err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	for half := range slices.Chunk(batch, (len(batch)+1)/2) {
		if err := storeBatch(ctx, js, half, log); err != nil {
			return err
		}
	}
	return nil
}

// storeEvent retries until the event is stored or ctx ends. It drops only an event that is too large for the bus.
func storeEvent(ctx context.Context, js jetstream.JetStream, e event, log zerolog.Logger) error {
	return store.Persist(ctx, func() error {
		_, err := store.Append(ctx, js, []*nats.Msg{{Subject: e.subject, Data: e.body}})
		for _, body := range e.fallbacks {
			if tooLarge(err) {
				_, err = store.Append(ctx, js, []*nats.Msg{{Subject: e.subject, Data: body}})
			}
		}
		if tooLarge(err) {
			log.Error().Err(err).Str("subject", e.subject).Msg("dropping an event that is too large for the bus")
			return nil
		}
		return err
	}, func(err error) { log.Warn().Err(err).Msg("cannot publish an event; retrying") })
}

func tooLarge(err error) bool {
	const exceedsMaximum = 10054 // JetStream's code for a message over the stream's max_msg_size
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return errors.Is(err, nats.ErrMaxPayload) || (ok && refusal.ErrorCode == exceedsMaximum)
}
