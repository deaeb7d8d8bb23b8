package coordinator_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

func (r *rig) refusal(sequence uint64) *api.Error {
	r.t.Helper()
	matches := func(refusal api.Refusal) bool { return refusal.Sequence == sequence }
	refusal, _ := bustest.Await(r.Bus, "muster.event.command.refused.>", 0, matches)
	return refusal.Error
}

func TestAnOutsizeCommandIsRefusedAndPassed(t *testing.T) {
	r := newRig(t)
	r.config.Retain = time.Second // so that sweeps come often
	long := strings.Repeat("x", 4<<10)
	// What an uploader says of an object goes into subjects as well.
	crafted := blob.Name([]byte("crafted"))
	r.publish("$O.MUSTER_BLOBS.M."+base64.URLEncoding.EncodeToString([]byte(crafted)),
		map[string]any{"name": long, "bucket": long, "nuid": long, "chunks": 1, "deleted": false})
	commands := map[uint64]string{}
	for body, cause := range map[string]string{
		`{"plan_ref": "` + long + `"}`:                    "A plan's own text goes under plan",
		`{"plan_ref": "` + crafted + `"}`:                 "not named by its hash",
		`{"plan": "a: b", "attachments": "` + long + `"}`: "not named by its hash",
		`{"` + strings.Repeat("<", 200<<10) + `": 1}`:     "unknown field",
		`{"id": "` + long + `", "model": true}`:           "a run's id",
	} {
		commands[r.publish(api.CommandStart, body)] = cause
	}
	commands[r.publish("muster.cmd."+long[:3900], "")] = "the commands are"
	r.lead()
	r.work()
	for sequence, cause := range commands {
		assert.ErrorContains(t, r.refusal(sequence), cause)
	}
	r.smallRunSucceeds()
}

// widePlan has stages with six limits on long labels, each of which follows the first few.
func widePlan(stages, after int) string {
	var labels, limits []string
	for i := range 6 {
		labels = append(labels, fmt.Sprintf("l%d: %s", i, strings.Repeat("v", 300)))
	}
	for range 6 {
		limits = append(limits, "{max_failures: 0, where: {"+strings.Join(labels, ", ")+"}}")
	}
	plan := "targets: {all: [{name: a, labels: {" + strings.Join(labels, ", ") + "}}]}\nstages:\n"
	var names []string
	for i := range stages {
		name := fmt.Sprintf("s%063d", i)
		plan += fmt.Sprintf("- {name: %s, action: salt.state, targets: all, with: {states: ntp}, limits: [%s], after: [%s]}\n",
			name, strings.Join(limits, ", "), strings.Join(names[:min(i, after)], ", "))
		names = append(names, name)
	}
	return plan
}

func TestTheReportOfAWidePlanFitsIntoAMessage(t *testing.T) {
	r := newRig(t)
	r.lead()
	r.work()
	for stages, after := range map[int]int{100: 1, 200: 200} {
		id := r.start("", widePlan(stages, after)).Run
		require.Equal(t, api.Succeeded, r.verdict(id))
		report := r.report(id)
		require.Len(t, report.Stages, stages)
		assert.NotEmpty(t, report.Stages[1].Budgets)
	}
}

func TestAFloodOfEventsTakesNoRoomAndTheLastOneCounts(t *testing.T) {
	t.Parallel()
	for last, verdict := range map[bool]api.Status{true: api.Succeeded, false: api.Failed} {
		t.Run(fmt.Sprint(last), func(t *testing.T) {
			r := newRig(t)
			stop := r.lead()
			r.start("job", `
targets: {all: [a]}
stages:
  - {name: one, action: event.wait, targets: all, with: {event: first}}
  - {name: two, action: event.wait, targets: all, with: {event: second}}`)
			for i := range 301 {
				r.publish("muster.event.custom.second.a", api.Signal{OK: new(last == (i%2 == 0))})
				r.publish("muster.event.custom.second.a", fmt.Sprintf(`{"key%d": 1}`, i))
			}
			r.publish("muster.event.custom.second.a", api.Signal{OK: new(!last), Run: "another"})
			r.publish("muster.event.custom.first.a", "]") // its note shows that the flood has been heard
			r.await("job.note.one.a")
			stop()
			r.lead()
			r.publish("muster.event.custom.first.a", "")
			assert.Equal(t, verdict, r.verdict("job"))
			assert.Less(t, len(r.messages("muster.run.job.>")), 20)
		})
	}
}

// slowSource has the worker find the minion m, once answer is closed.
func (r *rig) slowSource() (asked, answer chan struct{}) {
	asked, answer = make(chan struct{}, 100), make(chan struct{})
	worker.Supply(r.worker, saltspec.Source, func(ctx context.Context, _ saltspec.Target) ([]api.Found, error) {
		asked <- struct{}{}
		select {
		case <-answer:
		case <-ctx.Done():
		}
		return []api.Found{{Name: "m"}}, nil
	})
	return asked, answer
}

func TestAQueuedStartReadsOnlyItsOwnEventsAgain(t *testing.T) {
	r := newRig(t)
	asked, answer := r.slowSource()
	r.work()
	r.lead()
	r.start("witness", eventPlan)
	r.publish(api.CommandStart, request("job",
		"targets: {all: {salt: '*'}}\nstages: [{name: wait, action: event.wait, targets: all, with: {event: done}}]"))
	<-asked
	r.publish("muster.event.custom.done.m", "")
	r.publish("muster.event.custom.done.a", "")
	r.await("witness.ended.wait.a") // so the loop has passed both

	_, err := r.Hosts(t.Context(), "") // so the view of the hosts has opened its readers
	require.NoError(t, err)
	readers, err := r.Conn.SubscribeSync("$JS.API.CONSUMER.CREATE." + api.StreamEvents + ".>")
	require.NoError(t, err)
	require.NoError(t, r.Conn.Flush())
	close(answer)
	assert.Equal(t, api.Succeeded, r.verdict("job"))
	var filters []string
	for m, err := readers.NextMsg(0); err == nil; m, err = readers.NextMsg(0) {
		var reader struct{ Config jetstream.ConsumerConfig }
		require.NoError(t, json.Unmarshal(m.Data, &reader))
		if reader.Config.OptStartTime == nil { // which only finds the start's place, and reads one event
			filters = append(filters, reader.Config.FilterSubject)
		}
	}
	assert.Equal(t, []string{"muster.event.custom.done.m"}, filters)
}

func TestAStartThatWaitsForASourceHoldsUpNoOtherRun(t *testing.T) {
	r := newRig(t)
	_, answer := r.slowSource()
	r.work()
	stop := r.lead()
	r.start("old", eventPlan)
	stop()
	r.publish(api.CommandStart, sourcePlan("{salt: '*'}"))
	r.publish(api.CommandStart, request("doomed", sourcePlan("{salt: '*'}")))
	r.publish(api.CommandStart, statePlan("a"))
	r.publish(api.CommandCancel, api.RunRequest{Run: "doomed"})
	r.publish(api.CommandCancel, api.RunRequest{Run: "old"})
	for range 2 { // the commands that wait outlast a takeover, and the others are not repeated
		stop = r.lead()
		assert.Equal(t, api.Cancelled, r.verdict("old"))
		r.smallRunSucceeds()
		stop()
	}
	close(answer)
	r.lead()
	assert.Equal(t, api.Cancelled, r.verdict("doomed"))
	r.await("*.ended.apply.a")
	r.verdict(r.await("*.try.apply.m").Run)
	assert.Empty(t, r.messages("muster.run.doomed.try.>"))
	assert.Len(t, r.messages("muster.run.*.started"), 6)
}

func TestARequestCancelsAStartThatIsStillQueued(t *testing.T) {
	r := newRig(t)
	asked, answer := r.slowSource()
	r.work()
	r.lead()
	r.publish(api.CommandStart, request("job", sourcePlan("{salt: '*'}")))
	<-asked
	assert.Contains(t, r.ask(api.SubjectRunGet, `{"run": "job"}`), "a command for it is queued")
	assert.Contains(t, r.ask(api.SubjectRunCancel, `{"run": "job"}`), "it is cancelled as it starts")
	r.smallRunSucceeds()
	r.publish(api.CommandStart, request("later", eventPlan)) // which shows that the cancel has been read
	r.await("later.started")
	close(answer)
	r.await("job.started")
	assert.Equal(t, api.Cancelled, r.verdict("job"))
	assert.Empty(t, r.messages("muster.run.job.try.>"))
}
