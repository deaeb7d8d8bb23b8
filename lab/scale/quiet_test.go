package scale_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

// BenchmarkQuiet measures CPU use while 10,000 targets wait for a port that stays closed, and `muster watch` follows
// the run. It starts once every target has reported what it waits for. It measures for a minute, which includes one of
// the coordinator's periodic cleanups of the store.
func BenchmarkQuiet(b *testing.B) {
	const targets = 10_000
	for b.Loop() {
		server := musterlab.StartNATS(b, 1)
		sh := musterlab.NewShell(b, "NATS_URL="+server.URL)
		coordinator, prober := sh.Start("muster-coordinator"), sh.Start("muster-port-prober")
		o := connect(b, server.URL)
		o.start(b, "run", plan(targets, fmt.Sprintf("action: port.wait, with: {port: %d, sleep: 10s}", labtest.FreePort(b))))
		sh.Start("muster", "watch", "run")
		o.await(b, "muster.run.run.note.>", targets)

		began, before, probing := time.Now(), cpuTime(b, coordinator), cpuTime(b, prober)
		time.Sleep(time.Minute)
		percent := func(used time.Duration) float64 { return 100 * used.Seconds() / time.Since(began).Seconds() }
		b.ReportMetric(percent(cpuTime(b, coordinator)-before), "coordinator-%")
		b.ReportMetric(percent(cpuTime(b, prober)-probing), "prober-%")
		report, err := o.Get(b.Context(), "run")
		require.NoError(b, err)
		require.Equal(b, targets, report.Stages[0].Running)
	}
	b.ReportMetric(0, "ns/op")
}
