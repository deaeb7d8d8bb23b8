package bridge

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// This file holds the Salt mistakes that fail a check (--check), because no earlier stage could put them right.

// startNoMinion lists the actions that cannot make a new minion present its key. A prefix ends with a dot.
var startNoMinion = []string{
	spec.Registered.Name, spec.Reachable.Name, spec.Refresh.Name, spec.KeyAbsent.Name,
	"port.wait", "vm.absent", "maas.release", "reclass.", "k8s.",
}

// checkKnown fails a check's try if the master has no key for the minion, and no earlier stage would bring the minion up.
// The name is then most likely misspelt. In a real run checkKnown does nothing, and the try waits for the key.
func checkKnown(ctx context.Context, t *worker.Task, keys map[string]salt.Key) error {
	if !t.Check || keys[t.Target] != (salt.Key{}) {
		return nil
	}
	seeded, err := seededMinions(ctx, t)
	if err != nil || seeded.ids[t.Target] {
		return err
	}
	otherID := seeded.idOf[t.Target]
	for _, u := range t.Unapplied() {
		switch own := u.Target == t.Target; {
		case u.Target == "", u.Uses(startNoMinion...):
		case own && u.Uses("salt."): // a job cannot run on a minion that is not there
		case otherID != "" && (!own || u.Uses("vm.")):
		default:
			return nil
		}
	}
	if otherID != "" {
		return worker.Certain(worker.Fail(spec.ReasonUnknownMinion,
			"the master has no key for this minion, and vm.present gives the VM the minion id %s; make the two names agree",
			otherID))
	}
	return worker.Certain(worker.Fail(spec.ReasonUnknownMinion,
		"the master has no key for this minion, and no earlier stage would bring the minion up%s",
		nearestMinion(t.Target, keys)))
}

// nearestMinion returns a hint such as `; did you mean "web01"?`, or "" if no minion has a similar name.
func nearestMinion(name string, keys map[string]salt.Key) string {
	var ids []string
	for id, key := range keys {
		if key.Accepted || key.Pending {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	if hint := suggest.Nearest(name, ids); strings.HasSuffix(hint, "?") { // any other hint lists all the minions
		return hint
	}
	return ""
}

// seeded holds the minion ids that earlier vm.present stages set with `minion: {id: …}`.
type seeded struct {
	ids  map[string]bool
	idOf map[string]string // by the VM's name
}

func seededMinions(ctx context.Context, t *worker.Task) (seeded, error) {
	return worker.FromPlan(ctx, t, func(p *plan.Plan) seeded {
		found := seeded{map[string]bool{}, map[string]string{}}
		earlier := p.Earlier(slices.IndexFunc(p.Stages, func(s plan.Stage) bool { return s.Name == t.Stage }))
		for i, s := range p.Stages {
			if !earlier[i] || s.Action != "vm.present" {
				continue
			}
			ignored := slices.Sorted(slices.Values(s.Ignored))
			for _, target := range s.Targets {
				var minion struct{ ID string }
				_, isIgnored := slices.BinarySearch(ignored, target)
				if !isIgnored && json.Unmarshal(p.Params(i, target)["minion"], &minion) == nil && minion.ID != "" {
					found.ids[minion.ID], found.idOf[p.Targets[target].Name] = true, minion.ID
				}
			}
		}
		return found
	})
}

// failIfNoSuchState wraps salt.state. A state that the master does not have fails a check, whatever an earlier stage would
// change on the minion.
func failIfNoSuchState(state worker.Func[spec.StateParams]) worker.Func[spec.StateParams] {
	return func(ctx context.Context, t *worker.Task, p spec.StateParams) error {
		err := state(ctx, t, p)
		if err != nil && strings.Contains(err.Error(), "No matching sls found") {
			return worker.Certain(err)
		}
		return err
	}
}

// dependsOnKey tells a check that an action only reads and writes the minion's key, which the stages that use the minion
// leave alone.
func dependsOnKey(t *worker.Task) {
	t.DependsOn(func(u worker.Unapplied) bool {
		return u.ChangesTarget() && !u.Uses(spec.Refresh.Name, "reclass.", "k8s.")
	})
}
