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

// BenchmarkRun gives the time for each record, JSON included. It should not grow with the number of targets.
func BenchmarkRun(b *testing.B) {
	for _, targets := range []int{1000, 10_000, 50_000} {
		p, err := plan.Parse(services.Catalog(), "plan", fmt.Appendf(nil, `
max_lost_percentage: 10
targets: {all: [{name: "h[1:%d]", labels: {rack: r1}}]}
stages:
  - {name: ready, action: maas.wait, targets: all, limits: {per: rack, max_fail_percentage: 5}}
  - {name: deploy, action: maas.deploy, targets: all, concurrency: 20}
  - {name: ssh, action: port.wait, targets: all, with: {port: 22}, serial: 1%%}`, targets))
		require.NoError(b, err)
		b.Run(fmt.Sprint(targets), func(b *testing.B) {
			records := 0
			for b.Loop() {
				w := newWorld(b)
				w.start("run", &core.Start{Plan: p})
				for w.settle(); len(w.tasks) > 0; w.settle() {
					for _, m := range w.open() {
						w.answer(m, api.Result{Status: api.Succeeded})
					}
				}
				require.Equal(b, api.Succeeded, w.runs[0].Report().Status)
				records += len(w.log)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(records), "ns/record")
		})
	}
}
