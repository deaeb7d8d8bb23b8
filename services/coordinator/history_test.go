package coordinator_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

// waitPlan waits for an event that no test sends.
const waitPlan = "targets: {all: [a]}\nstages: [{name: hold, action: event.wait, targets: all, with: {event: never}}]"

// member is a named user's connection.
type member struct {
	*client.Client
	js jetstream.JetStream
	t  *testing.T
}

// newTeam returns a rig that has the operator ana, and the ci users build and deploy.
func newTeam(t *testing.T) (r *rig, ana, build, deploy member) {
	r = newRig(t, access.Named{Name: "ana", Role: access.Operator},
		access.Named{Name: "build", Role: access.CI}, access.Named{Name: "deploy", Role: access.CI})
	return r, r.member("ana"), r.member("build"), r.member("deploy")
}

func (r *rig) member(name string) member {
	conn := r.As(name)
	js, _ := jetstream.New(conn)
	return member{client.New(conn), js, r.t}
}

func (m member) ok(_ any, err error) {
	m.t.Helper()
	require.NoError(m.t, err)
}

func (m member) publish(subject, body string) {
	m.t.Helper()
	m.ok(m.js.Publish(m.t.Context(), subject, []byte(body)))
}

// brief gives each entry as "BY VERB RUN", and a refusal's code.
func brief(entries []api.HistoryEntry) (lines []string) {
	for _, e := range entries {
		line := e.By + " " + e.Verb + " " + e.Run
		if e.Refused != nil {
			line += " " + e.Refused.Code
		}
		lines = append(lines, line)
	}
	return lines
}

// copied waits until the history stream itself has count entries, and returns them.
func (r *rig) copied(subjects string, count int) (entries []api.HistoryEntry) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	query := store.Query{Stream: api.StreamHistory, Subjects: subjects}
	require.NoError(r.t, store.Follow(ctx, r.JS, query, func(m store.Message) error {
		var entry api.HistoryEntry
		require.NoError(r.t, json.Unmarshal(m.Data, &entry))
		if entries = append(entries, entry); len(entries) == count {
			return store.ErrEnough
		}
		return nil
	}))
	return entries
}

func (r *rig) count(stream, subjects string) (messages int) {
	r.t.Helper()
	info, err := store.Info(r.t.Context(), r.JS, stream, subjects)
	require.NoError(r.t, err)
	for _, n := range info.State.Subjects {
		messages += int(n)
	}
	return messages
}

// blockHistory makes the history stream take no entries, until the streams are set up again.
func (r *rig) blockHistory() {
	r.t.Helper()
	info, err := store.Info(r.t.Context(), r.JS, api.StreamHistory, "")
	require.NoError(r.t, err)
	info.Config.Subjects = []string{"elsewhere"}
	_, err = r.JS.UpdateStream(r.t.Context(), info.Config)
	require.NoError(r.t, err)
}

func TestTheHistorySaysWhoDidWhatAndOutlastsTheRun(t *testing.T) {
	r, ana, build, _ := newTeam(t)
	r.config.Retain = time.Second
	r.lead()
	ctx, start := t.Context(), request("job", waitPlan)
	start.Reason, start.Labels = "patch day", map[string]string{"ticket": "OPS-7"}
	build.ok(build.Start(ctx, start))
	start.Reason, start.Labels = "another", nil
	joined, err := build.Start(ctx, start)
	require.NoError(t, err)
	assert.True(t, joined.Joined, "neither a reason nor a label is part of the digest")
	for range 2 { // a repeat changes nothing
		ana.ok(ana.PauseWith(ctx, api.SteerRequest{Run: "job", Reason: "lunch"}))
	}
	ana.publish(api.CommandResume, `{"run": "job", "reason": "back"}`)
	ana.publish(api.CommandCancel, `{"run": "job", "now": true, "reason": "wrong rack"}`)
	ended := r.await("job.finished").Summary
	assert.Equal(t, []any{"cancelled on request by ana", "build", "patch day", map[string]string{"ticket": "OPS-7"}},
		[]any{ended.Message, ended.StartedBy, ended.Reason, ended.Labels})
	ana.ok(ana.Retry(ctx, api.RetryRequest{Run: "job", ID: "again", Reason: "right rack"}))
	ana.ok(ana.Cancel(ctx, "again"))
	retry := r.await("again.finished").Summary
	assert.Equal(t, []any{"ana", "right rack", ended.Labels}, []any{retry.StartedBy, retry.Reason, retry.Labels})

	r.clock.Advance(time.Minute)
	require.Eventually(t, func() bool {
		_, err := r.Get(ctx, "again")
		return errors.Is(err, code(api.CodeNotFound)) && r.count(api.StreamLog, store.HistoryOutbox) == 0
	}, time.Minute, 20*time.Millisecond)
	ana.ok(ana.Start(ctx, request("other", waitPlan)))
	for _, run := range []string{"job", "again"} {
		entries, err := r.member(access.Viewer).History(ctx, run)
		require.NoError(t, err)
		require.Equal(t, []string{
			"build run job", "ana pause job", "ana resume job", "ana cancel job", "ana retry again", "ana cancel again",
		}, brief(entries))
		for i, reason := range []string{"patch day", "lunch", "back", "wrong rack", "right rack", ""} {
			assert.Equal(t, reason, entries[i].Reason)
			assert.Equal(t, i == 3, entries[i].Now)
		}
	}
}

func TestARefusalIsRecordedWithoutWhatItsBodyHeld(t *testing.T) {
	r, ana, _, _ := newTeam(t)
	r.lead()
	ctx := t.Context()
	_, err := ana.Start(ctx, request("bad", waitPlan+"\nhunter2: 1"))
	require.ErrorContains(t, err, "hunter2")
	_, err = ana.Cancel(ctx, "nobody")
	require.ErrorIs(t, err, code(api.CodeNotFound))
	_, err = ana.PauseWith(ctx, api.SteerRequest{Run: "x", Reason: strings.Repeat("x", api.MaxReason+1)})
	require.ErrorIs(t, err, code(api.CodeBadRequest))
	labelled := request("labelled", waitPlan)
	labelled.Labels = map[string]string{"two words": ""}
	_, err = ana.Start(ctx, labelled)
	require.ErrorIs(t, err, code(api.CodeBadRequest))
	unconfirmed := request("ask", "targets: {all: [a]}\nstages: [{name: free, action: maas.release, targets: all}]")
	unconfirmed.Confirm = "ask"
	_, err = ana.Start(ctx, unconfirmed)
	require.ErrorIs(t, err, code(api.CodeUnconfirmed))
	ana.publish(api.CommandCancel, `{"hunter2": 1, "by": "root"}`)
	ana.publish(api.CommandPause, "\xff{")
	ana.publish("muster.cmd.run.hunter2", "")

	entries := r.copied(store.History, 7)
	assert.Equal(t, []string{
		"ana run bad bad_plan", "ana cancel nobody not_found", "ana pause x bad_request", "ana run labelled bad_request",
		"ana cancel  bad_request", "ana pause  bad_request", "ana unknown  bad_request",
	}, brief(entries))
	stored, _ := json.Marshal(entries)
	assert.NotContains(t, string(stored), "hunter2")
}

func TestEachCommandIsInTheHistoryOnceWhereverItsLeaderStops(t *testing.T) {
	r, ana, _, _ := newTeam(t)
	stop := r.lead()
	ana.ok(ana.Start(t.Context(), request("job", waitPlan)))
	want, random := []string{"start"}, rand.New(rand.NewPCG(1, 2))
	for i := range 24 {
		// A blocked stream stops the leader between the commit and the copy. Otherwise it stops anywhere, and before the purge.
		blocked, reason := random.IntN(3) == 0, fmt.Sprint(i)
		if blocked {
			ana.ok(ana.Runs(t.Context())) // by now the leader has set the streams up
			r.blockHistory()
		}
		ana.publish([]string{api.CommandPause, api.CommandResume}[i%2], `{"run": "job", "reason": "`+reason+`"}`)
		want = append(want, reason)
		if blocked {
			require.Eventually(t, func() bool {
				entries, err := ana.History(t.Context(), "job")
				return err == nil && len(entries) == len(want)
			}, time.Minute, 5*time.Millisecond, "a reader also sees the entries that wait in the log")
		}
		if blocked || random.IntN(2) == 0 {
			stop()
			stop = r.lead()
		}
	}
	for i, entry := range r.copied(store.History, len(want))[1:] {
		assert.Equal(t, want[i+1], entry.Reason)
	}
	ana.ok(ana.Cancel(t.Context(), "job"))
	assert.Equal(t, api.VerbCancel, r.copied(store.History, len(want)+1)[len(want)].Verb)
}

func TestAFloodOfRefusalsDisplacesOnlyItself(t *testing.T) {
	r, ana, build, deploy := newTeam(t)
	require.NoError(t, r.JS.DeleteStream(t.Context(), api.StreamHistory))
	r.config.Store.LogSize = 4 << 20 // which leaves the history 256 KiB
	r.lead()
	ctx := t.Context()
	ana.ok(ana.Start(ctx, request("job", waitPlan)))
	refused := func(m member, times int) {
		for range times {
			_, err := m.CancelWith(ctx, api.CancelRequest{Run: "job", Reason: strings.Repeat(`"`, api.MaxReason)})
			require.ErrorIs(t, err, code(api.CodeNotAllowed))
		}
	}
	refused(deploy, 1)
	refused(build, 400)
	r.blockHistory()
	refused(build, 200)
	refused(deploy, 1)
	ana.ok(ana.Cancel(ctx, "job"))
	assert.Equal(t, api.Cancelled, r.verdict("job"))
	assert.LessOrEqual(t, r.count(api.StreamLog, store.HistoryOutbox), 64+4)

	require.NoError(t, store.Ensure(ctx, r.JS, r.config.Store)) // the same leader goes on copying
	assert.Equal(t, []string{"ana run job", "ana cancel job"}, brief(r.copied("muster.history.done.>", 2)))
	assert.Equal(t, 2, r.count(api.StreamHistory, "muster.history.refused.deploy"))
	assert.Equal(t, 8, r.count(api.StreamHistory, "muster.history.refused.build"))
}

func TestAFloodOfCommandsDisplacesOnlyItsSendersEntries(t *testing.T) {
	r, ana, build, _ := newTeam(t)
	require.NoError(t, r.JS.DeleteStream(t.Context(), api.StreamHistory))
	r.config.Store.LogSize = 4 << 20 // which leaves the history 256 KiB
	r.lead()
	ctx := t.Context()
	build.ok(build.Start(ctx, request("job", waitPlan)))
	ana.ok(ana.Start(ctx, request("manual", waitPlan)))
	steer := api.SteerRequest{Run: "job", Reason: strings.Repeat("x", api.MaxReason)}
	for range 125 {
		build.ok(build.PauseWith(ctx, steer))
		build.ok(build.ResumeWith(ctx, steer))
	}
	build.publish(api.CommandCancel, theJob)
	ana.publish(api.CommandCancel, `{"run": "manual"}`)

	assert.Equal(t, []string{"ana run manual", "ana cancel manual"}, brief(r.copied("muster.history.done.manual.>", 2)))
	kept := r.count(api.StreamHistory, "muster.history.done.job.>")
	assert.Less(t, kept, 250)
	assert.Equal(t, api.VerbCancel, r.copied("muster.history.done.job.>", kept)[kept-1].Verb)
}

func TestNoUserWritesTheHistory(t *testing.T) {
	r, ana, build, _ := newTeam(t)
	for _, m := range []member{ana, build, r.member(access.Viewer)} {
		for _, subject := range []string{"muster.history.done.job.1", store.HistoryOutbox} {
			conn := m.js.Conn()
			require.NoError(t, errors.Join(conn.Publish(subject, []byte("{}")), conn.Flush()))
			assert.ErrorContains(t, conn.LastError(), subject)
		}
	}
	assert.Zero(t, r.count(api.StreamHistory, store.History)+r.count(api.StreamLog, store.HistoryOutbox))
}

func TestAViewerIsShownAPlanThatIsLargerThanAMessage(t *testing.T) {
	r, _, build, _ := newTeam(t)
	r.lead()
	text := waitPlan + "\n" + strings.Repeat("# größer als € <\n", 60_000)
	start := request("job", text)
	start.Set, start.Limit = []string{"hold.timeout=2h"}, "a*"
	build.ok(build.Start(t.Context(), start))
	shown, err := r.member(access.Viewer).Show(t.Context(), "job")
	require.NoError(t, err)
	assert.True(t, shown.Plan == text)
	shown.Plan = ""
	assert.Equal(t, &api.Submitted{Run: "job", Options: []api.Options{{Set: start.Set}}, Limit: "a*"}, shown)
}
