package coordinator_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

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
	try := r.openTasks("live")[0]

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
			require.NotContains(t, answer, "internal error in muster", "seed %d", seed)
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
