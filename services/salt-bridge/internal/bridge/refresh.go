package bridge

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// pillarSeconds outlasts the three tries of a minute each that a minion gives its master for a pillar.
const pillarSeconds = 300

// refreshSteps are in the order of their dependence: modules may supply grains, and the pillar may read those.
var refreshSteps = []struct {
	doing, function string
	args            map[string]any
	// read tells whether the answer has the form of a success.
	read func(*worker.Task, json.RawMessage) (bool, error)
}{
	{"syncing modules", "saltutil.sync_all", map[string]any{"refresh": false}, readSynced},
	{"refreshing grains", "saltutil.refresh_grains", map[string]any{"refresh_pillar": false}, readTrue},
	// It says true when its own timeout passes too, by default after 30 s.
	{"refreshing the pillar", "saltutil.refresh_pillar", map[string]any{"wait": true, "timeout": pillarSeconds}, readTrue},
	// refresh_pillar says true of a pillar that does not render. This asks for its keys alone, and so for no secret.
	{"checking the pillar", "pillar.ls", nil, readPillarKeys},
}

func (b *bridge) refresh(ctx context.Context, t *worker.Task, _ spec.RefreshParams) error {
	if t.Check {
		t.Say("would refresh modules, grains and pillar")
		return nil
	}
	for j := worker.Memory[job](t); j.number < len(refreshSteps); j.next() {
		step := refreshSteps[j.number]
		answer, err := b.pursue(ctx, t, j, work{function: step.function, args: step.args, doing: step.doing, resend: true})
		if err != nil {
			return err
		}
		ok, err := step.read(t, answer.Value)
		if err != nil {
			return err
		}
		if !ok || answer.Code != 0 {
			return worker.Fail(reasonRefreshFailed, "%s failed: %s (job %s)", step.function, answer.Text(), j.id)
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
	if slices.Sort(synced); len(synced) > 0 {
		t.Record("synced", first(synced, maxChanges))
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
		return false, worker.Fail(reasonRefreshFailed,
			"its pillar does not render; see the master's log, or run: salt -L %s pillar.items", t.Target)
	}
	return true, nil
}
