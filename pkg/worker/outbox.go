package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxEvent bounds an event's body. NATS takes 1 MiB, unless it is set otherwise.
const maxEvent = 512 << 10

// event is ready to be stored.
type event struct {
	subject string
	body    []byte
	// fallbacks are smaller versions of the body. They are tried in order if the bus refuses the body as too large.
	fallbacks [][]byte
}

// encode returns an event. It logs one that cannot be stored, and returns false.
func (w *Worker) encode(what, name string, at time.Time, data any) (event, bool) {
	e := api.NewEvent(uuid.NewString(), w.name(), w.service.Noun, what, name, data)
	e.Time = at.UTC()
	body, err := json.Marshal(e)
	if len(body) > maxEvent {
		err = errors.New("it is too large")
	}
	if err := cmp.Or(api.CheckToken(what), api.CheckName(name), err); err != nil {
		w.log.Warn().Err(err).Msgf("not publishing the event %.80q about %.80q", what, name)
		return event{}, false
	}
	return event{subject: api.EventSubject(w.service.Noun, what, name), body: body}, true
}

// outbox stores events in order. The server syncs each write, so all that queue up behind one go as a batch.
// A batch whose answer is lost is sent again, which readers of events must and do tolerate.
type outbox struct {
	mu     sync.Mutex
	queue  []event
	filled chan struct{}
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

// clear drops what was not sent. Whoever holds the backend next looks again, and reports what is true by then.
func (o *outbox) clear() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = nil
}

func (o *outbox) take() []event {
	o.mu.Lock()
	defer o.mu.Unlock()
	n := 0
	for size := 0; n < min(len(o.queue), store.BatchMessages) && size < store.BatchBytes; n++ {
		size += len(o.queue[n].body)
	}
	batch := o.queue[:n:n]
	if o.queue = o.queue[n:]; len(o.queue) == 0 {
		o.queue = nil // an empty tail would keep all that was sent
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
		for batch := o.take(); len(batch) > 0; batch = o.take() {
			if err := storeBatch(ctx, js, batch, log); err != nil {
				return err
			}
		}
	}
}

// storeBatch returns an error only when ctx has ended. A batch that fails is sent in halves, since the server does not say
// which of its events it refuses.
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

// storeEvent gives up only on an event that the bus will never take.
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
	}, func(err error) { log.Warn().Err(err).Msg("publishing events again") })
}

func tooLarge(err error) bool {
	const exceedsMaximum = 10054 // of the stream
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return errors.Is(err, nats.ErrMaxPayload) || (ok && refusal.ErrorCode == exceedsMaximum)
}
