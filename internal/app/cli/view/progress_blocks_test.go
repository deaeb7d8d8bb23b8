package view

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/api"
)

func TestTheLiveTableFitsARolloutAndListsHeldSlotsFirst(t *testing.T) {
	rollout := &api.Rollout{Stage: "roll", InsideCount: 5, Waiting: 7, Batch: 2, Batches: 3, Next: "when a slot is free"}
	for i := 1; i <= 5; i++ {
		name := fmt.Sprintf("web%02d", i)
		rollout.Inside = append(rollout.Inside, api.Inside{Name: name, Stage: "drain"})
		rollout.Windows = append(rollout.Windows,
			api.Window{Scope: fmt.Sprint("rack r", i), Max: 1, Inside: api.Names{Count: 1, First: []string{name}}})
	}
	rollout.Windows = append(rollout.Windows,
		api.Window{Scope: "rack r6", Max: 1, Down: api.Names{Count: 1, First: []string{"web06"}}})
	assert.Equal(t, []string{
		"Stage roll has 5 inside and 7 waiting, in batch 2 of 3:",
		"  Inside: web01 (drain), web02 (drain), web03 (drain),",
		"    web04 (drain), web05 (drain)",
		"  Slots in rack r6, 1 of 1 held: web06 (down)",
		"  Slots in rack r1, 1 of 1 held: web01",
		"  Slots in rack r2, 1 of 1 held: web02",
		"  Slots in rack r3, 1 of 1 held: web03",
		"  and 2 more",
		"  The next target enters when a slot is free.",
	}, rolloutPanel(&api.Report{Stages: []api.Stage{{Rollout: rollout}}}, 60))
}
