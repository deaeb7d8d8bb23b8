package notifier_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

func finished(run string, at time.Time) api.Record {
	return api.Record{Kind: api.KindFinished, Run: run, Time: at, Status: api.Succeeded, Summary: &api.Report{Run: run}}
}

func TestOnlyWhatHappensAfterTheStartIsSentAndOnlyByOneCopy(t *testing.T) {
	r := newRig(t)
	rc := r.receiver(http.StatusOK)
	r.lead(0)
	r.run("old")
	first, second := r.newNotifier("1", rc.wants("finished", "lost")), r.newNotifier("2", rc.wants("finished", "lost"))
	r.run("new") // before either copy has the lease
	r.background(first.Run)
	r.background(second.Run)
	r.drain(first)

	events := rc.all()
	require.Len(t, events, 2)
	e := events[0]
	assert.Equal(t, []string{"1.0", "/muster", "muster.run.finished", "new", "application/cloudevents+json; charset=utf-8"},
		[]string{e.SpecVersion, e.Source, e.Type, e.Subject, e.contentType})
	assert.Equal(t, "{failed 1 1}", fmt.Sprint(e.Data.Finished))
	assert.Equal(t, "{1 [{a s}]}", fmt.Sprint(events[1].Data.Lost))
}

func TestARunIsKeptForTheNotifierButNotForTheReceiver(t *testing.T) {
	r := newRig(t)
	rc := r.receiver(http.StatusServiceUnavailable)
	isPurged := func(id string) func() bool {
		return func() bool {
			_, err := r.Get(t.Context(), id)
			return errors.Is(err, &api.Error{Code: api.CodeNotFound})
		}
	}
	r.lead(time.Second)
	r.run("same")
	r.until(0, isPurged("same")) // nothing is kept while notifications are off
	_, stop := r.notify(rc.wants("finished"))
	stop()
	r.run("same")
	require.Never(t, isPurged("same"), 3*time.Second, 100*time.Millisecond)

	_, stop = r.notify(rc.wants("finished"))
	r.until(0, rc.wasAsked)
	r.until(0, isPurged("same"))
	r.run("same")
	stop()
	rc.answerWith(http.StatusOK)
	n, _ := r.notify(rc.wants("finished"))
	r.drain(n)
	require.Equal(t, []string{"same", "same"}, rc.runs(), "each run has an id of its own")
	assert.Equal(t, rc.all()[0].ID, rc.accepted()[0].ID)
}

func TestEachWebhookHasItsOwnQueueWhateverHappensToTheList(t *testing.T) {
	r := newRig(t)
	good, added, fixed := r.receiver(http.StatusOK), r.receiver(http.StatusOK), r.receiver(http.StatusOK)
	dead := (&receiver{url: "http://127.0.0.1:1/" + secret}).wants("finished")
	_, stop := r.notify(dead, good.wants("finished"))
	r.store(finished("one", time.Now()))
	r.until(0, good.wasAsked)
	r.until(0, func() bool {
		f, err := bus.Request[api.Finding](t.Context(), r.admin.Conn(), api.DoctorSubject("notifier"), struct{}{})
		return err == nil && !f.OK && f.Message == "1 notification not delivered yet; webhook 1: connection refused"
	})
	log, err := r.admin.Stream(t.Context(), api.StreamNotify)
	require.NoError(t, err)
	state, err := log.GetLastMsgForSubject(t.Context(), store.NotifyState)
	require.NoError(t, err)
	assert.NotContains(t, string(state.Data), secret)
	stop()

	_, stop = r.notify(fixed.wants("finished"), good.wants("finished"))
	stop()
	n, stop := r.notify(good.wants("finished"), added.wants("finished"), fixed.wants("finished"))
	r.store(finished("two", time.Now()))
	r.drain(n)
	assert.Len(t, good.all(), 2)
	assert.Equal(t, []string{"one", "two"}, fixed.runs())
	assert.Equal(t, []string{"two"}, added.runs())
	stop()

	r.notify()
	on, _, err := store.Notifications(t.Context(), r.admin)
	require.NoError(t, err)
	assert.False(t, on)
}

func TestAQueueGoesToNoOtherURLIfMoreThanURLsHasChanged(t *testing.T) {
	type list = []settings.Webhook
	for name, change := range map[string]func(kept, stranger settings.Webhook) list{
		"another place":  func(kept, stranger settings.Webhook) list { return list{kept, stranger} },
		"a shorter list": func(_, stranger settings.Webhook) list { return list{stranger} },
		"other events": func(kept, stranger settings.Webhook) list {
			stranger.Events = []string{"approval"}
			return list{stranger, kept}
		},
		"another format": func(kept, stranger settings.Webhook) list {
			stranger.Format = settings.FormatSlack
			return list{stranger, kept}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			gone, kept, stranger := r.receiver(http.StatusBadGateway), r.receiver(http.StatusOK), r.receiver(http.StatusOK)
			_, stop := r.notify(gone.wants("finished"), kept.wants("finished"))
			r.store(finished("private", time.Now()))
			r.until(0, func() bool { return gone.wasAsked() && kept.wasAsked() })
			stop()
			n, _ := r.notify(change(kept.wants("finished"), stranger.wants("finished"))...)
			r.drain(n)
			assert.Empty(t, stranger.all())
			assert.Contains(t, r.logged(), "dropping the undelivered notifications of a removed webhook")
		})
	}
}

func TestAWebhookKeepsItsQueueWhenItsFormatIsCorrected(t *testing.T) {
	r := newRig(t)
	rc := r.receiver(http.StatusBadRequest)
	webhook := rc.wants("finished")
	_, stop := r.notify(webhook)
	r.store(finished("one", time.Now()))
	r.until(0, rc.wasAsked)
	stop()
	rc.answerWith(http.StatusOK)
	webhook.Format = settings.FormatSlack
	n, _ := r.notify(webhook)
	r.drain(n)
	assert.True(t, slices.ContainsFunc(rc.all(), func(e event) bool { return strings.HasPrefix(e.Text, "Run one ended") }))
}

func TestDrainDeliversTheLossesOfARunThatHasNotEnded(t *testing.T) {
	r := newRig(t)
	rc := r.receiver(http.StatusOK)
	_, err := r.connect(access.Coordinator).Subscribe(api.SubjectRunGet, func(m *nats.Msg) {
		assert.NoError(t, m.Respond([]byte(`{"run": "one"}`)))
	})
	require.NoError(t, err)
	n, _ := r.notify(rc.wants("lost"))
	for i, target := range []string{"a", "b"} { // without Drain, the second loss would wait for a minute
		r.store(api.Record{
			Kind: api.KindEnded, Run: "one", Stage: "s", Target: target, Time: time.Now(), Lost: true, Result: &api.Result{},
		})
		r.drain(n)
		assert.Len(t, rc.accepted(), i+1)
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	r := newRig(t)
	rc := r.receiver(0)
	rc.answerBy(func(_ event, h http.Header) int {
		h.Set("Retry-After", "900")
		return http.StatusTooManyRequests
	})
	r.notify(rc.wants("finished"))
	r.store(finished("one", time.Now()), finished("two", time.Now()))
	r.until(0, rc.wasAsked)
	r.until(time.Minute, func() bool { return len(rc.all()) > 1 })
	assert.GreaterOrEqual(t, rc.all()[1].at.Sub(rc.all()[0].at), 15*time.Minute)
}

func TestARefusedNotificationIsKeptAndBlocksNoOther(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusTemporaryRedirect, http.StatusInternalServerError} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			r := newRig(t)
			rc, elsewhere := r.receiver(0), r.receiver(http.StatusOK)
			rc.answerBy(func(e event, h http.Header) int {
				if h.Set("Location", elsewhere.url); e.Subject == "bad" {
					return status
				}
				return http.StatusAccepted
			})
			r.notify(rc.wants("finished"))
			r.store(finished("bad", time.Now()), finished("good", time.Now()))
			r.until(5*time.Second, func() bool { return slices.Contains(rc.runs(), "good") })
			assert.Contains(t, r.logged(), "a notification was refused")
			rc.answerWith(http.StatusOK)
			r.until(time.Minute, func() bool { return slices.Contains(rc.runs(), "bad") })
			assert.False(t, elsewhere.wasAsked())
		})
	}
}

func TestANotificationIsGivenUpAfterAWeekAndARehearsalHasNone(t *testing.T) {
	r := newRig(t)
	rc := r.receiver(http.StatusOK)
	n, _ := r.notify(rc.wants("finished"))
	rehearsal := finished("rehearsal", time.Now())
	rehearsal.Summary.Simulated = true
	r.store(finished("stale", time.Now().Add(-store.NotifyFor-time.Hour)), rehearsal, finished("fresh", time.Now()))
	r.drain(n)
	assert.Equal(t, []string{"fresh"}, rc.runs())
	assert.Contains(t, r.logged(), "giving up")
}

func TestAFullQueueLeavesTheRestInTheLog(t *testing.T) {
	r := newRig(t)
	rc := r.receiver(http.StatusServiceUnavailable)
	var records []api.Record
	for i := range 1150 {
		records = append(records, finished(fmt.Sprint("run-", i), time.Now()))
	}
	r.notify(rc.wants("finished"))
	r.store(records...)
	queued := func() int {
		_, queued, _ := store.Notifications(t.Context(), r.admin)
		return queued
	}
	r.until(0, func() bool { return queued() >= 1000 })
	require.Never(t, func() bool { return queued() >= 1100 }, 1500*time.Millisecond, 100*time.Millisecond)
	rc.answerWith(http.StatusOK)
	// The clock runs to the end, because on a slow machine any request may time out and be followed by a backoff. Each
	// wait is for a few deliveries only.
	for want := 50; want <= len(records); want += 50 {
		r.until(time.Second, func() bool { return len(rc.accepted()) >= want })
	}
	r.until(time.Second, func() bool { return queued() == 0 })
	assert.Len(t, rc.accepted(), len(records))
}

func TestManyLossesMakeFewNotifications(t *testing.T) {
	r := newRig(t)
	rc := r.receiver(http.StatusOK)
	r.lead(0)
	n, _ := r.notify(rc.wants("lost"))
	r.start(api.StartRequest{ID: "big"}, strings.Replace(failing, "[a]", `["h[0001:5000]"]`, 1))
	r.awaitEnd("big")
	r.drain(n)
	total := 0
	for _, e := range rc.accepted() {
		total += e.Data.Lost.Count
		assert.LessOrEqual(t, len(e.Data.Lost.First), 20)
	}
	report, err := r.Get(t.Context(), "big")
	require.NoError(t, err)
	assert.Equal(t, 5000, report.Lost)
	assert.Equal(t, report.Lost, total)
	assert.LessOrEqual(t, len(rc.accepted()), 3, "the first losses, and the rest around the end")
}

func TestATargetIsLostOnceAndNotByAnIgnoredError(t *testing.T) {
	const wait = "action: event.wait, with: {event: never}, timeout: 1ms"
	r := newRig(t)
	rc := r.receiver(http.StatusOK)
	r.lead(0)
	n, _ := r.notify(rc.wants("lost"))
	lost := func(run string) (targets []string) {
		r.awaitEnd(run)
		r.drain(n)
		for _, e := range rc.accepted() {
			for _, loss := range e.Data.Lost.First {
				if e.Subject == run {
					targets = append(targets, loss.Target)
				}
			}
		}
		return targets
	}
	run := func(id, targets, stages string) []string {
		r.start(api.StartRequest{ID: id}, "targets: {all: ["+targets+"]}\nstages: ["+strings.ReplaceAll(stages, "WAIT", wait)+"]")
		return lost(id)
	}
	assert.Empty(t, run("ignored", "a", "{name: s, targets: all, ignore_errors: true, WAIT}"))
	assert.Equal(t, []string{"a"}, run("block", "a",
		"{name: s, targets: all, stages: [{name: inner, WAIT}], always: [{name: last, WAIT}]}"))
	assert.Equal(t, []string{"a"}, run("twice", "a",
		"{name: s, targets: all, WAIT}, {name: t, targets: all, after: [], WAIT}"))
	assert.ElementsMatch(t, []string{"a", "b"}, run("both", "a, b", "{name: s, targets: all, WAIT}"))
	retry, err := r.Retry(t.Context(), api.RetryRequest{Run: "both", Limit: "b"})
	require.NoError(t, err)
	assert.Equal(t, []string{"b"}, lost(retry.Run), "the earlier loss of a is no news")
}

func TestAnApprovalCarriesItsCommandUntilItIsAnswered(t *testing.T) {
	r := newRig(t)
	prompt, late := r.receiver(http.StatusOK), r.receiver(http.StatusServiceUnavailable)
	r.lead(0)
	r.notify(prompt.wants("approval"), late.wants("approval"))
	r.start(api.StartRequest{ID: "roll"}, strings.Replace(failing, "timeout", "approval: start, timeout", 1))
	r.until(0, prompt.wasAsked)
	assert.True(t, prompt.all()[0].Data.Approval.Open)
	assert.Contains(t, prompt.all()[0].Data.Approval.Command, "muster approve roll")

	r.until(0, late.wasAsked)
	_, err := bus.Request[api.Report](t.Context(), r.connect(access.Operator), api.SubjectRunApprove,
		api.ApproveRequest{Run: "roll"})
	require.NoError(t, err)
	late.answerWith(http.StatusOK)
	r.until(time.Second, func() bool { return len(late.accepted()) > 0 })
	assert.False(t, late.accepted()[0].Data.Approval.Open)
}

func TestSlackGetsOneLineOfPlainText(t *testing.T) {
	r := newRig(t)
	rc := r.receiver(http.StatusOK)
	webhook := rc.wants("finished")
	webhook.Format = settings.FormatSlack
	n, _ := r.notify(webhook)
	rec := finished("night", time.Now())
	rec.Summary = &api.Report{
		Run: "night", Name: "patch", Check: true, Total: 12, StartedBy: "ci", Reason: "<!channel>\nR&D <http://x|y>",
		Labels: map[string]string{"ticket": "<@U1>"},
	}
	r.store(rec)
	r.drain(n)
	require.Len(t, rc.all(), 1)
	text, id, _ := strings.Cut(rc.all()[0].Text, " [")
	assert.Equal(t, `Check night (patch) ended: succeeded, 0 of 12 targets lost. Started by ci. `+
		`Reason: "&lt;!channel&gt; R&amp;D &lt;http://x|y&gt;". ticket=&lt;@U1&gt;`, text)
	assert.Regexp(t, `^[0-9a-f]{8}]$`, id)
}

func TestAVerdictNeedsNoConsumerOnTheLog(t *testing.T) {
	r := newRig(t)
	rc := r.receiver(http.StatusOK)
	log, err := r.admin.Stream(t.Context(), api.StreamLog)
	require.NoError(t, err)
	config := log.CachedInfo().Config
	config.MaxConsumers = 1
	_, err = r.admin.UpdateStream(t.Context(), config)
	require.NoError(t, err)
	_, err = log.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "only"})
	require.NoError(t, err)

	r.notify(rc.wants("finished", "lost"))
	r.store(api.Record{Kind: api.KindEnded, Run: "one", Stage: "s", Target: "a"}, finished("one", time.Now()))
	r.until(0, rc.wasAsked)
}
