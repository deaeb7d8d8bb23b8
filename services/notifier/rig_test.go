package notifier_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services/coordinator"
	"github.com/muster-fleet/muster/services/notifier"
)

const (
	patience = 2 * time.Minute
	secret   = "Zq7secret"
	// failing loses its one target at once.
	failing = "targets: {all: [a]}\nstages: [{name: s, action: event.wait, targets: all, with: {event: never}, timeout: 1ms}]"
)

// rig is a bus on which each service has its own user's rights. Only the notifier's clock is a fake.
type rig struct {
	*client.Client
	t      *testing.T
	server *broker.Broker
	admin  jetstream.JetStream
	clock  *clockwork.FakeClock

	mu  sync.Mutex
	log bytes.Buffer
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	server, err := broker.Start(broker.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	r := &rig{t: t, server: server, clock: clockwork.NewFakeClockAt(time.Now())}
	r.admin, _ = jetstream.New(r.connect(access.Admin))
	r.Client = client.New(r.connect(access.Operator))
	require.NoError(t, store.Ensure(t.Context(), r.admin, store.Layout{Memory: true, Lease: time.Hour}))
	t.Cleanup(func() { assert.NotContains(t, r.logged(), secret) })
	return r
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) connect(user string) *nats.Conn {
	conn, err := r.server.Connect(user)
	require.NoError(r.t, err)
	r.t.Cleanup(conn.Close)
	return conn
}

func (r *rig) background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) lead(retain time.Duration) {
	cfg := coordinator.Config{
		Conn: r.connect(access.Coordinator), Store: store.Layout{Memory: true, Lease: time.Hour}, Retain: retain,
	}
	r.background(func(ctx context.Context) { assert.NoError(r.t, coordinator.Run(ctx, cfg)) })
}

func (r *rig) newNotifier(holder string, webhooks ...settings.Webhook) *notifier.Notifier {
	for i := range webhooks {
		webhooks[i].Number = i + 1
	}
	return notifier.New(notifier.Config{
		Conn: r.connect(access.Notifier), Webhooks: webhooks, Holder: holder, Clock: r.clock, Log: zerolog.New(r),
	})
}

func (r *rig) notify(webhooks ...settings.Webhook) (_ *notifier.Notifier, stop func()) {
	n := r.newNotifier("only", webhooks...)
	require.NoError(r.t, n.Register(r.t.Context()))
	return n, r.background(n.Run)
}

func (r *rig) drain(n *notifier.Notifier) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	require.NoError(r.t, n.Drain(ctx), r.logged())
}

func (r *rig) start(request api.StartRequest, plan string) {
	r.t.Helper()
	request.Plan = client.Plan([]byte(plan))
	_, err := r.Start(r.t.Context(), request)
	require.NoError(r.t, err)
}

// run starts a run that fails, and waits until it has ended.
func (r *rig) run(id string) {
	r.t.Helper()
	r.start(api.StartRequest{ID: id}, failing)
	r.awaitEnd(id)
}

func (r *rig) awaitEnd(id string) {
	r.t.Helper()
	r.until(0, func() bool {
		report, err := r.Get(r.t.Context(), id)
		return errors.Is(err, &api.Error{Code: api.CodeNotFound}) || (err == nil && report.Status.Final())
	})
}

// store writes records as the coordinator would.
func (r *rig) store(records ...api.Record) {
	for batch := range slices.Chunk(records, store.BatchMessages) {
		var messages []*nats.Msg
		for _, rec := range batch {
			data, _ := json.Marshal(rec)
			messages = append(messages, &nats.Msg{Subject: rec.Subject(), Data: data})
		}
		_, err := store.Append(r.t.Context(), r.admin, messages)
		require.NoError(r.t, err)
	}
}

// until waits for a condition, and moves the notifier's clock on by step each time that it looks. The clock stops well
// before a notification would expire.
func (r *rig) until(step time.Duration, condition func() bool) {
	r.t.Helper()
	require.Eventually(r.t, func() bool {
		if r.clock.Now().Before(time.Now().Add(store.NotifyFor / 2)) {
			r.clock.Advance(step)
		}
		return condition()
	}, patience, 20*time.Millisecond)
}

// event is what a receiver makes of a request.
type event struct {
	SpecVersion, ID, Source, Type, Subject, Text string
	Data                                         struct {
		Check    bool
		Finished struct {
			Status      string
			Total, Lost int
		}
		Approval struct {
			Command string
			Open    bool
		}
		Lost struct {
			Count int
			First []struct{ Target, Stage string }
		}
	}

	at          time.Time
	contentType string
	accepted    bool
}

// receiver is a webhook on loopback.
type receiver struct {
	url    string
	mu     sync.Mutex
	answer func(event, http.Header) int
	events []event
}

func (r *rig) receiver(status int) *receiver {
	rc := &receiver{}
	rc.answerWith(status)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		e := event{at: r.clock.Now(), contentType: request.Header.Get("Content-Type")}
		if json.NewDecoder(request.Body).Decode(&e) != nil {
			return
		}
		rc.mu.Lock()
		defer rc.mu.Unlock()
		status := rc.answer(e, w.Header())
		e.accepted = status/100 == 2
		rc.events = append(rc.events, e)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, secret)
	}))
	r.t.Cleanup(server.Close)
	rc.url = server.URL + "/" + secret
	return rc
}

func (rc *receiver) answerBy(answer func(event, http.Header) int) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	rc.answer = answer
}

func (rc *receiver) answerWith(status int) {
	rc.answerBy(func(event, http.Header) int { return status })
}

func (rc *receiver) wants(events ...string) settings.Webhook {
	return settings.Webhook{URL: rc.url, Events: events, Format: settings.FormatCloudEvents}
}

func (rc *receiver) all() []event {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	return slices.Clone(rc.events)
}

func (rc *receiver) wasAsked() bool { return len(rc.all()) > 0 }

// accepted returns the accepted events, without repeats.
func (rc *receiver) accepted() (events []event) {
	seen := map[string]bool{}
	for _, e := range rc.all() {
		if e.accepted && !seen[e.ID] {
			events, seen[e.ID] = append(events, e), true
		}
	}
	return events
}

func (rc *receiver) runs() (runs []string) {
	for _, e := range rc.accepted() {
		runs = append(runs, e.Subject)
	}
	return runs
}
