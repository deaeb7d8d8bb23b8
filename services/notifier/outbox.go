package notifier

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// busTimeout limits a request to NATS or to the coordinator.
const busTimeout = 5 * time.Second

// state is the message on store.NotifyState.
type state struct {
	store.Bookmark
	// Subscribers has an entry for each webhook, in the order of the settings.
	Subscribers []subscriber `json:"subscribers"`
}

// subscriber is what the store knows of a webhook.
type subscriber struct {
	// Queue is a random name for the webhook's queue. Hash recognises the webhook's URL, and is salted with that name.
	Queue string `json:"queue"`
	Hash  string `json:"hash"`
	// Wants is the webhook's format and events.
	Wants string `json:"wants"`
	// Read holds, by event, the sequence up to which the log has been read.
	Read map[string]uint64 `json:"read"`
	// Since is where to begin for an event that Read lacks. It is by the NATS server's clock.
	Since time.Time `json:"since"`
}

func (s subscriber) hash(w settings.Webhook) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(s.Queue+w.URL)))
}

func wants(w settings.Webhook) string {
	return fmt.Sprint(w.Format, slices.Sorted(slices.Values(w.Events)))
}

// outbox is MUSTER_NOTIFY. After an error from save, discard the outbox and open a new one.
type outbox struct {
	state
	js       jetstream.JetStream
	stream   jetstream.Stream
	revision uint64 // the sequence of the stored state
}

// openOutbox reads the state, and stores it again with the notifier's webhooks.
func (n *Notifier) openOutbox(ctx context.Context) (*outbox, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*busTimeout)
	defer cancel()
	asked := time.Now()
	stream, err := n.js.Stream(ctx, api.StreamNotify)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", api.StreamNotify, err)
	}
	created := n.created
	if serverNow := stream.CachedInfo().TimeStamp; serverNow.Before(asked) || serverNow.After(time.Now()) {
		created = serverNow.Add(-time.Since(created)) // the server's clock differs, and it dates the records
	}
	box := &outbox{js: n.js, stream: stream}
	m, err := stream.GetLastMsgForSubject(ctx, store.NotifyState)
	if err == nil {
		box.revision, err = m.Sequence, json.Unmarshal(m.Data, &box.state)
	}
	if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, fmt.Errorf("read %s: %w", api.StreamNotify, err)
	}
	var removed []subscriber
	box.Subscribers, removed = match(box.Subscribers, n.cfg.Webhooks, created)
	for _, s := range removed {
		q := queue{n.js, stream, s.Queue}
		length, err := q.length(ctx)
		if err != nil {
			return nil, err
		}
		if length > 0 && n.cfg.KeepQueues {
			return nil, fmt.Errorf("%s kept for a webhook that the setting `notify` does not list here",
				count(length, "notification"))
		}
		if length > 0 {
			n.cfg.Log.Error().Int("notifications", length).Msg("dropping the undelivered notifications of a removed webhook")
		} else {
			n.cfg.Log.Warn().Msg("a webhook was removed, and is told nothing more")
		}
		if err := stream.Purge(ctx, jetstream.WithPurgeSubject(q.subject("*", "*"))); err != nil {
			return nil, fmt.Errorf("delete the queue of a removed webhook: %w", err)
		}
	}
	if len(box.Subscribers) == 0 {
		return box, stream.Purge(ctx)
	}
	return box, box.save(ctx, nil)
}

// match returns a subscriber for each webhook, and the known subscribers that are left over. A webhook keeps its subscriber
// wherever it moves in the list.
//
// A new URL takes over the subscriber in its place only if nothing but URLs has changed in the list. That is how a wrong or
// revoked URL is replaced. After any other change, the queue may have been meant for other readers.
func match(known []subscriber, webhooks []settings.Webhook, now time.Time) (matched, removed []subscriber) {
	onlyURLsChanged := len(known) == len(webhooks)
	matched, removed = make([]subscriber, len(webhooks)), slices.Clone(known)
	for i, w := range webhooks {
		matched[i] = subscriber{Queue: rand.Text(), Read: map[string]uint64{}, Since: now}
		if at := slices.IndexFunc(known, func(s subscriber) bool { return s.Hash == s.hash(w) }); at >= 0 {
			matched[i] = known[at]
			onlyURLsChanged = onlyURLsChanged && at == i
		}
		onlyURLsChanged = onlyURLsChanged && known[i].Wants == wants(w)
	}
	if onlyURLsChanged {
		copy(matched, known)
	}
	for i, w := range webhooks {
		matched[i].Hash, matched[i].Wants = matched[i].hash(w), wants(w)
		removed = slices.DeleteFunc(removed, func(s subscriber) bool { return s.Queue == matched[i].Queue })
	}
	return matched, removed
}

// save stores the state and the messages atomically. It fails if another notifier has stored a state in the meantime.
func (o *outbox) save(ctx context.Context, messages []*nats.Msg) error {
	o.Read = math.MaxUint64
	for _, s := range o.Subscribers {
		for event := range recordSubjects {
			o.Read = min(o.Read, s.Read[event])
		}
	}
	data, _ := json.Marshal(o.state) // cannot fail
	guard := nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(o.revision, 10)}}
	batch := append([]*nats.Msg{{Subject: store.NotifyState, Header: guard, Data: data}}, messages...)
	last, err := store.Append(ctx, o.js, batch)
	if err != nil {
		return fmt.Errorf("write to %s: %w", api.StreamNotify, err)
	}
	o.revision = last - uint64(len(messages))
	return nil
}

func (o *outbox) queue(i int) queue { return queue{o.js, o.stream, o.Subscribers[i].Queue} }

// A queue has three lanes, each in the order of arrival.
const (
	laneFirst   = "first"   // finished and approval
	laneLosses  = "losses"  // sent only when laneFirst is empty
	laneRefused = "refused" // what the receiver has refused, and is offered again from time to time
)

// queue holds the notifications that one webhook has not accepted yet.
type queue struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	name   string
}

func (q queue) subject(lane, id string) string {
	return store.NotifyQueue + q.name + "." + lane + "." + id
}

func (q queue) message(lane string, n notification) *nats.Msg {
	data, _ := json.Marshal(n) // cannot fail
	return &nats.Msg{Subject: q.subject(lane, n.ID), Data: data}
}

func (q queue) length(ctx context.Context) (int, error) {
	info, err := store.Info(ctx, q.js, api.StreamNotify, q.subject("*", "*"))
	if err != nil {
		return 0, err
	}
	return len(info.State.Subjects), nil
}

// head returns the first message of the first lane that has one, or nil.
func (q queue) head(ctx context.Context, lanes []string) (_ *store.Message, lane string, _ error) {
	for _, lane := range lanes {
		if m, err := store.Next(ctx, q.stream, q.subject(lane, "*"), 0); m != nil || err != nil {
			return m, lane, err
		}
	}
	return nil, "", nil
}

// remove deletes a message. It goes on when ctx ends, so that an orderly stop does not repeat a delivery.
func (q queue) remove(ctx context.Context, m *store.Message) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), busTimeout)
	defer cancel()
	return q.stream.DeleteMsg(ctx, m.Sequence)
}

// setAside moves a notification to the end of laneRefused.
func (q queue) setAside(ctx context.Context, m *store.Message, n notification) error {
	moved := q.message(laneRefused, n)
	_, err := store.Append(ctx, q.js, []*nats.Msg{moved})
	if err != nil || moved.Subject == m.Subject { // the stream keeps only the last message on a subject
		return err
	}
	return q.remove(ctx, m)
}
