package core_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

func TestACohortThatHasBegunIsCompletedAfterACrash(t *testing.T) {
	p, err := plan.Parse(services.Catalog(), "plan", []byte(`
targets: {all: [a, b, c]}
stages:
  - name: join
    action: ansible.playbook
    targets: all
    with: {playbook: join.yml, together: true}
    only_during: [{from: "00:00", until: "00:10", zone: UTC}]
`))
	require.NoError(t, err)
	for name, intervene := range map[string]func(*world){
		"the window closes": func(w *world) { w.now = w.now.Add(30 * time.Minute) },
		"the run is paused": func(w *world) {
			rec, err := w.run("run").Pause(w.now)
			require.NoError(t, err)
			w.write(rec)
		},
	} {
		w := newWorld(t)
		w.start("run", &core.Start{Plan: p})
		for len(w.open()) == 0 {
			require.True(t, w.step())
		}
		w.restart()
		intervene(w)
		assert.True(t, w.run("run").OpensCohort(), name)
		w.settle()
		assert.Len(t, w.open(), 3, name)
		assert.False(t, w.run("run").OpensCohort(), name)
	}
}
