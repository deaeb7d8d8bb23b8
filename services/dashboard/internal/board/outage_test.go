package board

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/api"
)

func TestWhetherATargetThatFailsInABlockIsOutOfService(t *testing.T) {
	for name, test := range map[string]struct{ check, wasDown, tried, want bool }{
		"it was tried":                         {tried: true, want: true},
		"it was tried in a check":              {check: true, tried: true},
		"it failed before its first try":       {},
		"its retry failed before it was tried": {wasDown: true, want: true},
	} {
		pending := api.Result{Status: api.Pending}
		inBlock := api.Target{Name: "a", Result: pending, OutOfService: test.wasDown}
		g := newGrid(&api.Report{Check: test.check, Stages: []api.Stage{
			{Name: "roll", Stages: []string{"patch", "tidy"}, Targets: []api.Target{inBlock}},
			{Name: "patch", Block: "roll", Part: api.PartStages, Targets: []api.Target{{Name: "a", Result: pending}}},
			{Name: "tidy", Block: "roll", Part: api.PartAlways, Targets: []api.Target{{Name: "a", Result: pending}}},
		}})
		apply := func(kind, stage string, result *api.Result) {
			g.apply(api.Record{Kind: kind, Stage: stage, Target: "a", Time: time.Unix(1, 0), Result: result}, 1)
		}
		apply(api.KindEntered, "roll", nil)
		if test.tried {
			apply(api.KindTry, "patch", nil)
		}
		apply(api.KindEnded, "patch", &api.Result{Status: api.Failed})
		apply(api.KindTry, "tidy", nil) // an always stage takes no target down
		apply(api.KindEnded, "tidy", &api.Result{Status: api.Succeeded})
		apply(api.KindEnded, "roll", &api.Result{Status: api.Failed})
		assert.Equal(t, test.want, g.cells[0].OutOfService, name)
	}
}
