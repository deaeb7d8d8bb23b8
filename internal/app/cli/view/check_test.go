package view

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

func TestTheMarkdownOfALargeCheckStaysShortAndHidesNoStage(t *testing.T) {
	report := &api.Report{Run: "pr", Check: true, Stages: []api.Stage{{Name: "enlist"}, {Name: "remove"}}}
	for i := range 500 {
		name := fmt.Sprintf("vm%03d", i)
		for stage, changes := range []map[string]any{
			{"enlist": fmt.Sprint("mac ", i)},
			{"domain": "removed", "volume muster." + name + ".system.qcow2": "deleted", "note": "x\n\n# <b>@all</b>"},
		} {
			row := api.Target{Name: name, Result: api.Result{Status: api.Succeeded, Changed: true, Changes: changes}}
			report.Stages[stage].Targets = append(report.Stages[stage].Targets, row)
		}
	}
	var out strings.Builder
	require.NoError(t, Markdown(&out, report, ""))
	_, list, _ := strings.Cut(out.String(), "Would change:\n\n")
	assert.Less(t, strings.Count(list, "\n"), 40)
	assert.Contains(t, list, "vm017 and 482 more in enlist:")
	assert.Contains(t, list, "vm005 and 494 more in remove:\n        domain: would be removed\n")
	assert.Contains(t, list, "volume muster.NAME.system.qcow2: would be deleted")
	for line := range strings.Lines(list) {
		assert.True(t, strings.HasPrefix(line, "    "), "%q is outside the code block", line)
	}
}
