package worker_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

func TestACheckTrustsAVerdictOnlyIfNoEarlierStageCouldAlterIt(t *testing.T) {
	b := bustest.Start(t)
	serve(b, b.Worker(), func(_ context.Context, t *worker.Task, _ params) error {
		switch t.Target {
		case "off":
			return t.Change("power", "on", nil)
		case "broken":
			return worker.Fail("bad_disk", "sda is gone")
		case "misspelt":
			return worker.Explain(worker.Certain(worker.Fail("not_found", "no such host")), "look it up")
		case "invalid":
			return worker.Fail(api.ReasonInvalid, "no such secret")
		case "down":
			return errors.New("connection refused")
		case "unknown":
			return worker.Unchecked("there is no dry run")
		case "foreseen":
			t.DependsOn(func(u worker.Unapplied) bool { return u.Stage != "earlier" })
		}
		t.Say("up")
		return nil
	})
	on := func(target string) []task.Unapplied {
		return []task.Unapplied{{Stage: "earlier", Action: "test.change", Target: target}}
	}
	const first = "stage earlier may change the target first; today: "
	unchecked := func(message string) api.Result { return result(api.Succeeded, api.ReasonUnchecked, message) }
	up := result(api.Succeeded, "", "up")
	for _, c := range []struct {
		target    string
		unapplied []task.Unapplied
		want      api.Result
	}{
		{"up", nil, up},
		{"up", on("up"), unchecked(first + "up")},
		{"up", on("kvm01"), unchecked("stage earlier may change the host that it runs on first; today: up")},
		{"up", on(""), up},
		{"up", []task.Unapplied{{Stage: "earlier", Target: "up", Waits: true}}, up},
		{"foreseen", on("foreseen"), up},
		{"foreseen", slices.Repeat(on("foreseen"), task.MaxUnapplied),
			unchecked("too many earlier stages would change the target first; today: up")},
		{"broken", nil, result(api.Failed, "bad_disk", "sda is gone")},
		{"broken", on("broken"), unchecked(first + "would fail: sda is gone")},
		{"misspelt", on("misspelt"), result(api.Failed, "not_found", "look it up: no such host")},
		{"invalid", on("invalid"), result(api.Failed, api.ReasonInvalid, "no such secret")},
		{"down", on(""), unchecked("stage earlier may change other targets first; today: would fail: connection refused")},
		{"unknown", nil, unchecked("there is no dry run")},
	} {
		try := bustest.Try{Action: change.Action(), Target: c.target, Check: true, Unapplied: c.unapplied}
		assert.Equal(t, c.want, b.Do(try), "%+v", c)
	}

	off := b.Do(bustest.Try{Action: change.Action(), Target: "off", Check: true, Unapplied: on("off")})
	assert.Equal(t, api.ReasonUnchecked, off.Reason)
	assert.Equal(t, map[string]any{"power": "on"}, off.Changes, "an unchecked try still says what it would change")
	for target, want := range map[string]string{"misspelt": "not_found", "invalid": api.ReasonInvalid} {
		assert.Equal(t, want, b.Do(bustest.Try{Action: wait.Action(), Target: target, Check: true}).Reason, "even a wait fails")
	}
	assert.Equal(t, api.Failed, b.Do(bustest.Try{
		Action: change.Action(), Target: "up", Check: true, With: map[string]any{"value": map[string]any{"secret": "missing"}},
		Unapplied: []task.Unapplied{{Stage: "generate", Action: "reclass.generate"}},
	}).Status, "an edit of the model supplies no secret")
	assert.Equal(t, api.ReasonWorkerFault, b.Do(bustest.Try{Action: change.Action(), Target: "unknown"}).Reason,
		"a real run must never succeed as unchecked")
}
