package coordinator_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// upgrade loads testdata/format1.txt. It starts a coordinator, and a salt.registered that reports its inputs as its
// message. Each stored run takes one VM through the stages vm, hold (which waits for the event "go") and key.
func (r *rig) upgrade() (stop func()) {
	text, err := os.ReadFile("testdata/format1.txt")
	require.NoError(r.t, err)
	for line := range strings.Lines(string(text)) {
		switch subject, body, _ := strings.Cut(strings.TrimSpace(line), " "); subject {
		case "#":
		case "blob":
			_, err := blob.Put(r.t.Context(), r.JS, []byte(body))
			require.NoError(r.t, err)
		default:
			r.publish(subject, body)
		}
	}
	r.clock = clockwork.NewFakeClockAt(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	r.Clock, r.config.Clock = r.clock, r.clock
	w := worker.New(r.Worker(), saltspec.Registered.Service)
	echo := func(_ context.Context, t *worker.Task, _ saltspec.RegisteredParams) error {
		inputs, err := json.Marshal(t.Inputs)
		t.Say("%s", inputs)
		return err
	}
	worker.Handle(w, saltspec.Registered, time.Hour, echo)
	r.Go(w.Run)
	return r.lead()
}

// format1Outputs returns what vm.present reported for the nth VM of the stored runs.
func format1Outputs(n int) map[string]any {
	fingerprint := strings.Repeat(fmt.Sprintf(":%02d", n), 32)[1:]
	return map[string]any{"address": fmt.Sprint("192.0.2.", n), "fingerprint": fingerprint}
}

// finishesWithFingerprint lets a run past its stage hold, and checks the input of salt.registered and the report.
func (r *rig) finishesWithFingerprint(run string, n int) {
	r.t.Helper()
	want := format1Outputs(n)
	r.publish(fmt.Sprint("muster.event.custom.go.vm", n), "")
	require.Equal(r.t, api.Succeeded, r.verdict(run))
	inputs := r.await(run + ".ended.key.*").Result.Message
	assert.JSONEq(r.t, fmt.Sprintf(`{"fingerprint": %q}`, want["fingerprint"]), inputs, run)

	var page api.TargetsPage
	answer := r.ask(api.SubjectRunTargets, fmt.Sprintf(`{"run": %q, "stage": "vm"}`, run))
	require.NoError(r.t, json.Unmarshal([]byte(answer), &page))
	require.Len(r.t, page.Targets, 1, answer)
	assert.Equal(r.t, want, page.Targets[0].Outputs, run)
}

func TestRunsInFormat1ResumeWithTheirFingerprints(t *testing.T) {
	r := newRig(t)
	r.upgrade()
	r.finishesWithFingerprint("resumed", 1) // from an ended record
	r.finishesWithFingerprint("inline", 3)  // from the kept results of a retry
	r.finishesWithFingerprint("blob", 4)    // the same, with the started record in the object store
	r.finishesWithFingerprint("unread", 5)  // from an event that the old coordinator had not read
}

func TestARetryOfARunInFormat1KeepsItsFingerprint(t *testing.T) {
	r := newRig(t)
	stop := r.upgrade()
	r.askRetry(api.RetryRequest{Run: "failed", ID: "again"})
	stop() // the retry's own started record must carry the fingerprint
	r.lead()
	r.finishesWithFingerprint("again", 2)
}

func TestASummaryInFormat1ShowsOutputs(t *testing.T) {
	r := newRig(t)
	r.upgrade()
	assert.Equal(t, format1Outputs(6), r.report("summary").Stages[0].Targets[0].Outputs)
	assert.Empty(t, r.report("failed").Stages[1].Targets[0].Outputs)
}

func TestARunThatHasStartedNeedsNoCatalogue(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.start("job", `
targets: {all: [a]}
stages:
  - {name: first, action: salt.state, targets: all, with: {states: ntp}}
  - {name: second, action: salt.state, targets: all, with: {states: ntp}}`)
	stop()
	r.config.Catalog = nil
	r.lead()
	r.work()
	assert.Equal(t, api.Succeeded, r.verdict("job"))
	assert.Equal(t, 2, r.tried())
	_, err := r.Start(t.Context(), request("new", statePlan("a")))
	require.ErrorIs(t, err, code(api.CodeBadPlan), "a new plan does need it")
}
