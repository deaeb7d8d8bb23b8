package core_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

func TestTwoRunsTakeTurnsAtWhatMayBeOneHost(t *testing.T) {
	const release, state = "action: maas.release", "action: salt.state, with: {states: ntp}"
	type change struct{ name, stage string }
	for _, c := range []struct {
		a, b change
		same bool
	}{
		{change{"cmp01", release}, change{"CMP01.dc1.example", release}, true},
		{change{"cmp01.dc1.example", release}, change{"CMP01.dc1.example", release}, true},
		{change{"cmp01.dc1.example", release}, change{"cmp01.maas", release}, true},
		{change{"cmp01.dc1.example", release}, change{"cmp01.dc2.example", release}, false},
		{change{"cmp01", release}, change{"cmp011.dc1.example", release}, false},
		{change{"10", state}, change{"10.0.0.1", state}, false},
		{change{"cmp01", release + ", via: east"}, change{"cmp01", release + ", via: east"}, true},
		{change{"cmp01", release + ", via: east"}, change{"cmp01", release + ", via: west"}, false},
		{change{"cmp01", release + ", via: east"}, change{"cmp01", release}, false},
		{change{"cmp01", release + ", via: east"}, change{"cmp01.dc1.example", state}, true},
	} {
		for _, changes := range [][]change{{c.a, c.b}, {c.b, c.a}} {
			w := newWorld(t)
			for i, one := range changes {
				text := fmt.Appendf(nil, "targets: {all: [%q]}\nstages: [{name: s, targets: all, %s}]", one.name, one.stage)
				p, err := plan.Parse(services.Catalog(), "plan", text)
				require.NoError(t, err)
				w.start(fmt.Sprint("run", i), &core.Start{Plan: p})
				w.settle()
			}
			w.restart()
			w.settle()
			require.Equal(t, c.same, len(w.open()) == 1, "%v", changes)
			w.answer(w.open()[0], api.Result{Status: api.Succeeded})
			w.settle()
			require.Len(t, w.open(), 1, "%v", changes)
		}
	}
}
