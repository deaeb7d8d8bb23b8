package view

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

func TestARunThatWentPlainlyHasTheSameSummaryWithoutItsRows(t *testing.T) {
	summary := func(report *api.Report) string {
		var out bytes.Buffer
		Summary(&out, report, "", false)
		return out.String()
	}
	plain := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		report := &api.Report{Run: "job", Status: api.Succeeded, Stages: []api.Stage{{Name: "up", IgnoreErrors: true}}}
		stage, progress := &report.Stages[0], NewProgress(NewScreen(io.Discard, func(string) string { return "" }), report)
		for _, name := range []string{"a", "b", "c"} {
			row := api.Target{Name: name, Attempts: 1, Result: api.Result{Status: api.Succeeded, Changed: seed%2 == 0}}
			recorded := true
			switch random.IntN(12) {
			case 0:
				row.Attempts = 2
			case 1:
				row.Attempts, recorded = 2, false // as for a result that a retry has kept
			case 2:
				row.Status, row.Reason = api.Failed, api.ReasonTimeout
			case 3:
				row.Status, row.Message = api.Ignored, "cordoned by someone else"
				stage.Total--
				stage.Ignored++
			}
			stage.Total, stage.Targets = stage.Total+1, append(stage.Targets, row)
			if recorded {
				progress.Record(api.Record{Kind: api.KindEnded, Stage: "up", Target: name, Try: row.Attempts, Result: &row.Result})
			}
		}
		whole := summary(report)
		stage.Targets = nil
		require.Equal(t, whole == summary(report), progress.AllWentPlainly(report), "seed %d:\n%s", seed, whole)
		if progress.AllWentPlainly(report) {
			plain++
		}
	}
	require.Positive(t, plain)
}
