package worker

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/internal/task"
	"github.com/muster-fleet/muster/pkg/api"
)

func (w *Worker) publish(what, name string, at time.Time, data any) {
	event := api.NewEvent(uuid.NewString(), task.Worker(w.service.Name, w.cfg.Backend), w.service.Noun, what, name, data)
	event.Time = at.UTC()
	body, _ := json.Marshal(event) // facts and scrubbed outcomes hold only plain values
	w.outbox.add(api.EventSubject(w.service.Noun, what, name), body)
}

// outbox stores events in order. The server syncs each write, so all that queue up behind one go as a batch.
// A batch whose answer is lost is sent again, which readers of events must and do tolerate.
type outbox struct {
	mu     sync.Mutex
	queue  []*nats.Msg
	filled chan struct{}
}

func newOutbox() outbox { return outbox{filled: make(chan struct{}, 1)} }

func (o *outbox) add(subject string, body []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = append(o.queue, &nats.Msg{Subject: subject, Data: body})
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

func (o *outbox) take() []*nats.Msg {
	o.mu.Lock()
	defer o.mu.Unlock()
	n := min(len(o.queue), store.BatchMessages)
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
			if err := store.Persist(ctx, func() error {
				_, err := store.Append(ctx, js, batch)
				return err
			}, func(err error) { log.Warn().Err(err).Msg("publishing events again") }); err != nil {
				return err
			}
		}
	}
}
