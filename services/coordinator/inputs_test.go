package coordinator_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/blob"
	"github.com/muster-fleet/muster/internal/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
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

func TestAStartThatWaitsForASourceHoldsUpNoOtherRun(t *testing.T) {
	r := newRig(t)
	answer := make(chan struct{})
	worker.Supply(r.worker, action.SaltSource, func(ctx context.Context, _ action.SaltTarget) ([]api.Found, error) {
		select {
		case <-answer:
		case <-ctx.Done():
		}
		return []api.Found{{Name: "m"}}, nil
	})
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
	asked, answer := make(chan struct{}, 10), make(chan struct{})
	worker.Supply(r.worker, action.SaltSource, func(context.Context, action.SaltTarget) ([]api.Found, error) {
		asked <- struct{}{}
		<-answer
		return []api.Found{{Name: "m"}}, nil
	})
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

// mangler makes outsize and malformed inputs out of sound ones.
type mangler struct{ *rand.Rand }

func pick[T any](m mangler, choices ...T) T { return choices[m.IntN(len(choices))] }

func (m mangler) text() string {
	unit := pick(m, "x", "<", "a.", "* ", ">", "\r\n", "\x00", "\u202e", "a,", "[1:9]", "{", "sha256-")
	return strings.Repeat(unit, pick(m, 0, 1, 65, 254, 4100, 150_000)/len(unit))
}

func (m mangler) value() any {
	return pick[any](m, m.text(), m.text(), nil, -1, 1e300, true, []string{m.text()}, map[string]any{m.text(): m.text()})
}

// mangle replaces or adds one value, somewhere in decoded JSON.
func (m mangler) mangle(sound any) any {
	switch v := sound.(type) {
	case map[string]any:
		key := m.text()
		if keys := slices.Sorted(maps.Keys(v)); len(keys) > 0 && m.IntN(8) > 0 {
			key = pick(m, keys...)
		}
		v[key] = m.mangle(v[key])
		return v
	case []any:
		i := m.IntN(len(v))
		v[i] = m.mangle(v[i])
		return v
	}
	return m.value()
}

func (m mangler) body(sound string) []byte {
	var decoded any
	_ = json.Unmarshal([]byte(sound), &decoded)
	body, _ := json.Marshal(m.mangle(decoded))
	if m.IntN(8) == 0 {
		body = body[:m.IntN(len(body))]
	}
	return body[:min(len(body), 1<<20)]
}

func TestASmallRunSucceedsAfterAnyInput(t *testing.T) {
	const plan = `{"name": "n", "targets": {"all": [{"name": "t", "address": "h", "parent": "p", "labels": {"l": "v"}}]},
		"stages": [{"name": "s", "action": "salt.state", "targets": "all", "via": "default", "with": {"states": "ntp"},
		"limits": [{"max_failures": 0, "where": {"l": "v"}}]}]}`
	outcome := `{"subject": "a", "time": "2026-01-01T00:00:00Z", "data": {"run": "live", "stage": "apply", "task": "TASK",
		"status": "running", "reason": "r", "message": "m", "address": "h", "state": "up", "parent": "p", "notes": {"k": "v"}}}`
	inputs := [][2]string{
		{"run.start", plan}, {"run.start", plan},
		{"run.start", `{"id": "ID", "plan": ` + plan + `, "set": ["s.retries=1"], "limit": "t", "attachments": {}}`},
		{"run.start", `{"plan_ref": "x"}`},
		{"run.start", `{"plan": ` + plan + `, "attachments": {"files": {"f": "sha256-0"}, "groups": {"g": [{"name": "n"}]}}}`},
		{"run.retry", `{"run": "live", "id": "ID", "limit": "a", "from": "apply"}`},
		{"run.cancel", `{"run": "none"}`},
		{"run.targets", `{"run": "live", "stage": "apply", "status": "running", "offset": 0}`},
		{"run.list", `{"offset": 0}`}, {"run.why", `{"run": "live"}`}, {"hosts.get", `{"match": "*", "after": "a"}`},
		{"muster.event.custom.done.a", `{"ok": true, "message": "m", "run": "live", "stage": "wait"}`},
		{"muster.event.minion.progress.a", outcome}, {"muster.event.minion.registered.a", outcome},
	}
	r := newRig(t)
	r.answer("a", worker.Working("applying"))
	stop := r.lead()
	r.work()
	r.start("live", `
targets: {all: [a]}
stages:
  - {name: apply, action: salt.state, targets: all, with: {states: ntp}}
  - {name: wait, action: event.wait, targets: all, with: {event: done}}`)
	var try struct{ ID string }
	require.NoError(t, json.Unmarshal(r.messages("muster.task.>")[0].Data, &try))

	for seed := range uint64(300) {
		m := mangler{rand.New(rand.NewPCG(seed, 0))}
		input := pick(m, inputs...)
		subject, body := input[0], m.body(strings.NewReplacer("ID", fmt.Sprint("r", seed), "TASK", try.ID).Replace(input[1]))
		switch {
		case strings.HasPrefix(subject, "muster.event."):
			r.publish(subject, string(body))
		case m.IntN(2) == 0:
			r.publish("muster.cmd."+subject, string(body))
		default:
			answer := r.ask("muster.api."+subject, string(body))
			require.NotContains(t, answer, "larger than the server allows", "seed %d", seed)
			require.NotContains(t, answer, "fault of its own", "seed %d", seed)
		}
		if seed%50 == 49 {
			stop()
			stop = r.lead()
		}
		id := fmt.Sprint("small", seed) // as a command, it comes after the input
		r.publish(api.CommandStart, request(id, statePlan("small")))
		require.Equal(t, api.Succeeded, r.verdict(id), "seed %d", seed)
		require.Equal(t, nats.CONNECTED, r.Conn.Status())
	}
	runs, err := r.Runs(t.Context())
	require.NoError(t, err)
	for _, run := range runs {
		assert.NotEqual(t, api.SetAside, r.report(run.Run).Status, run.Message)
	}
	_, err = r.Hosts(t.Context(), "")
	assert.NoError(t, err)
}
