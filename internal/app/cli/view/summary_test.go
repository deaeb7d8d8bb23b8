package view

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/api"
)

func TestASummaryNamesTheTargetsThatAnActionLeftAlone(t *testing.T) {
	report := &api.Report{Run: "roll", Status: api.Succeeded, Stages: []api.Stage{{Name: "uncordon", Targets: []api.Target{
		{Name: "cmp1", Attempts: 1, Result: api.Result{Status: api.Ignored, Reason: "left_cordoned", Message: "by kubectl"}},
		{Name: "cmp2", Result: api.Result{Status: api.Ignored, Reason: api.ReasonNotNeeded, Message: "never tried"}},
	}}}}
	var out strings.Builder
	Summary(&out, report, "", false)
	assert.Contains(t, out.String(), "Left alone:\n  cmp1 in uncordon: left_cordoned: by kubectl\n\n")
}
