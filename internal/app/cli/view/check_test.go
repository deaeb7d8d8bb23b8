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

func TestTheVerdictOfACheckNamesRollbackStages(t *testing.T) {
	report := &api.Report{Run: "pr", Check: true, Status: api.Succeeded, Total: 1, Stages: []api.Stage{{Name: "one"}}}
	markdown := func() string {
		var out strings.Builder
		require.NoError(t, Markdown(&out, report, ""))
		start, _, _ := strings.Cut(out.String(), "\n\n|")
		return start
	}
	const start = "### Run pr (check only): succeeded\n\n0 of 1 target lost. "
	assert.Equal(t, start+"Nothing is unchecked.", markdown())
	report.Stages = append(report.Stages, api.Stage{Name: "undo", Block: "roll", Part: api.PartRollback})
	assert.Equal(t, start+"Rollback stages were not checked.", markdown())
	report.Unchecked = 1
	assert.Contains(t, verdict(report, false), "a real run may still fail. Rollback stages were not checked.")
}

func TestAGroupNamesTheParentThatItsTargetsShare(t *testing.T) {
	entries := func(parents ...string) []string {
		report := &api.Report{Check: true, Stages: []api.Stage{{Name: "vms"}}}
		for i, parent := range parents {
			result := api.Result{Status: api.Succeeded, Changed: true, Changes: map[string]any{"domain": "on " + parent}}
			row := api.Target{Name: fmt.Sprint("vm", i), Parent: parent, Result: result}
			report.Stages[0].Targets = append(report.Stages[0].Targets, row)
		}
		return wouldChange(report)
	}
	assert.Equal(t, []string{"vm0, vm1 in vms:\n    domain: on kvm01"}, entries("kvm01", "kvm01"))
	assert.Equal(t, []string{"vm0, vm1 in vms:\n    domain: on PARENT"}, entries("kvm01", "kvm02"))
}
