package core_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

type outputs = map[string]any

// startOutputsRun starts a run in which only the last stage has an input, which is "fingerprint".
func startOutputsRun(t *testing.T, targets string) *world {
	p, err := plan.Parse(services.Catalog(), "plan", fmt.Appendf(nil, `
targets: {all: [{name: %q, parent: kvm01}]}
stages:
  - {name: vm, action: vm.present, targets: all, with: {memory: 4GiB}, retries: 1, retry_delay: 0s}
  - {name: ssh, action: port.wait, targets: all, with: {port: 22}}
  - {name: key, action: salt.registered, targets: all}`, targets))
	require.NoError(t, err)
	w := newWorld(t)
	w.start("run", &core.Start{Plan: p})
	w.settle()
	return w
}

// endTry ends the first open try, replays the log, and lets the run go on.
func (w *world) endTry(status api.Status, found outputs) {
	w.answer(w.open()[0], api.Result{Status: status, Outputs: found})
	w.restart()
	w.settle()
}

// padded returns outputs with one key that take exactly size bytes as JSON.
func padded(key string, size int) outputs {
	return outputs{key: strings.Repeat("x", size-len(`{"":""}`)-len(key))}
}

func TestOutputsReachOnlyTheActionsThatListThem(t *testing.T) {
	w := startOutputsRun(t, "a")
	w.endTry(api.Failed, outputs{"fingerprint": "aa", "disk": "old"})
	assert.Empty(t, w.open()[0].Inputs)
	w.endTry(api.Succeeded, outputs{"disk": "new"})
	assert.Equal(t, outputs{"fingerprint": "aa", "disk": "new"}, w.rows("run")[[2]string{"vm", "a"}].Outputs)
	assert.Empty(t, w.open()[0].Inputs, "port.wait lists none")
	w.endTry(api.Succeeded, nil)
	assert.Equal(t, outputs{"fingerprint": "aa"}, w.open()[0].Inputs)

	w.endTry(api.Failed, nil)
	start, err := w.run("run").RetryRun("", "")
	require.NoError(t, err)
	w.start("retry", start)
	w.settle()
	assert.Equal(t, outputs{"fingerprint": "aa"}, w.open()[0].Inputs)
}

func TestALaterOutputReplacesAnEarlierOne(t *testing.T) {
	w := startOutputsRun(t, "a")
	w.endTry(api.Succeeded, outputs{"fingerprint": "aa"})
	w.endTry(api.Succeeded, outputs{"fingerprint": "bb"})
	assert.Equal(t, outputs{"fingerprint": "bb"}, w.open()[0].Inputs)
}

func TestOversizedOutputsNeverEnterTheLog(t *testing.T) {
	small, full, over := outputs{"fingerprint": "aa"}, padded("big", api.MaxOutputs), padded("big", api.MaxOutputs+1)
	for name, c := range map[string]struct{ first, second, want outputs }{
		"exactly the limit":  {nil, full, full},
		"one byte more":      {over, over, nil},
		"the second try's":   {small, over, small},
		"both tries' summed": {full, small, small},
	} {
		w := startOutputsRun(t, "a")
		w.onRecord = func(rec core.Record) {
			if rec.Result != nil {
				data, _ := json.Marshal(rec.Result.Outputs)
				assert.LessOrEqual(t, len(data), api.MaxOutputs, name)
			}
		}
		w.endTry(api.Failed, c.first)
		w.endTry(api.Succeeded, c.second)
		assert.Equal(t, c.want, w.rows("run")[[2]string{"vm", "a"}].Outputs, name)
	}
}

func TestAnInputThatIsTooLargeFailsTheStageThatNeedsIt(t *testing.T) {
	for _, terse := range []bool{false, true} {
		w := startOutputsRun(t, "a")
		w.terse = terse
		w.endTry(api.Succeeded, padded("fingerprint", 600))
		w.endTry(api.Succeeded, nil)
		row := w.rows("run")[[2]string{"key", "a"}]
		assert.Equal(t, []any{api.ReasonInvalid, 0}, []any{row.Reason, row.Attempts})
	}
}

// playLargestOutputs finishes a run in which each result has the largest input and the largest outputs. It returns the
// bytes that the run adds to the log.
func playLargestOutputs(w *world) (used int) {
	largest := padded("other", api.MaxOutputs-530)
	largest["fingerprint"] = strings.Repeat("x", 510)
	for ; len(w.tasks) > 0; w.settle() {
		for _, m := range w.open() {
			update, _ := json.Marshal(m)
			used += len(update)
			result := api.Result{Status: api.Succeeded, Outputs: largest}
			if m.Stage == "vm" && m.Try == 1 {
				result.Status = api.Failed
			}
			if m.Stage == "key" {
				assert.Equal(w.t, largest["fingerprint"], m.Inputs["fingerprint"])
			}
			w.answer(m, result)
		}
	}
	require.Equal(w.t, api.Succeeded, w.run("run").Report().Status)
	for _, record := range w.log[1:] {
		used += len(record.data)
	}
	return used
}

func TestANearlyFullLogKeepsOnlyInputsWithinTheReservedRoom(t *testing.T) {
	w := startOutputsRun(t, "h[1:150]")
	w.terse = true
	reserved := w.run("run").Room()
	assert.Less(t, int64(playLargestOutputs(w)), reserved)
	assert.NotContains(t, w.rows("run")[[2]string{"vm", "h1"}].Outputs, "other")
}

func TestTheLargestOutputsFitEachPage(t *testing.T) {
	w := startOutputsRun(t, "h[1:150]")
	playLargestOutputs(w)
	page, err := w.run("run").Targets(api.TargetsRequest{})
	require.NoError(t, err)
	data, _ := json.Marshal(page)
	assert.Less(t, len(data), 1<<20, "NATS's default limit")
	assert.Contains(t, w.rows("run")[[2]string{"key", "h150"}].Outputs, "other")
}
