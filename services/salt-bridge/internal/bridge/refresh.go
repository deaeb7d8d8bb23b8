package bridge

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// pillarSeconds is the timeout for refreshing the pillar. It must be longer than the minion's own attempts to fetch the
// pillar from the master: three attempts of a minute each.
const pillarSeconds = 300

// refreshSteps are the jobs of salt.refresh. Their order matters: modules may supply grains, and the pillar may read
// grains.
var refreshSteps = []struct {
	activity, function string
	kwargs             map[string]any
	// read interprets the job's result, and reports whether the step succeeded.
	read func(*worker.Task, json.RawMessage) (bool, error)
}{
	{"syncing modules", "saltutil.sync_all", map[string]any{"refresh": false}, readSynced},
	{"refreshing grains", "saltutil.refresh_grains", map[string]any{"refresh_pillar": false}, readTrue},
	// refresh_pillar also returns true when its timeout expires, so raise the timeout from the default of 30 s.
	{"refreshing the pillar", "saltutil.refresh_pillar", map[string]any{"wait": true, "timeout": pillarSeconds}, readTrue},
	// refresh_pillar returns true even if the pillar does not render, so look for Salt's _errors key. pillar.ls returns
	// only keys, so it exposes no secrets.
	{"checking the pillar", "pillar.ls", nil, readPillarKeys},
}

// refresh implements salt.refresh.
func (b *bridge) refresh(ctx context.Context, t *worker.Task, _ spec.RefreshParams) error {
	if t.Check {
		if err := b.reachable(ctx, t, spec.ReachableParams{}); err != nil {
			return err
		}
		return worker.Unchecked("would refresh modules, grains and pillar, for which Salt has no dry run")
	}
	for j := worker.Memory[job](t); j.number < len(refreshSteps); j.next() {
		step := refreshSteps[j.number]
		w := jobSpec{function: step.function, kwargs: step.kwargs, activity: step.activity, resend: true}
		answer, err := b.advanceJob(ctx, t, j, w)
		if err != nil {
			return err
		}
		ok, err := step.read(t, answer.Value)
		if err != nil {
			return err
		}
		if !ok || answer.Code != 0 {
			writeOutput(t, j, answer)
			cause := answer.Text()
			if t.NoLog() {
				cause = hiddenByNoLog
			}
			return worker.Fail(spec.ReasonRefreshFailed, "%s failed: %s (job %s)", step.function, cause, j.id)
		}
	}
	t.Say("modules, grains and pillar are fresh")
	return nil
}

func readSynced(t *worker.Task, value json.RawMessage) (bool, error) {
	var byKind map[string][]string
	if json.Unmarshal(value, &byKind) != nil || byKind == nil {
		return false, nil
	}
	var synced []string
	for _, names := range byKind {
		synced = append(synced, names...)
	}
	slices.Sort(synced)
	if len(synced) > 0 {
		t.Record("synced", brief.List(synced, maxChanges))
	}
	return true, nil
}

func readTrue(_ *worker.Task, value json.RawMessage) (bool, error) {
	return string(value) == "true", nil
}

func readPillarKeys(t *worker.Task, value json.RawMessage) (bool, error) {
	var keys []any
	if json.Unmarshal(value, &keys) != nil || keys == nil {
		return false, nil
	}
	if slices.Contains(keys, any("_errors")) {
		return false, worker.Fail(spec.ReasonRefreshFailed,
			"the minion's pillar does not render; see the master's log, or run: salt -L %s pillar.items", t.Target)
	}
	return true, nil
}
