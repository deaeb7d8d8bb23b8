package view_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestWhyOffersNoRetryForATargetWhoseRetryIsUnderWay(t *testing.T) {
	why := func(failed int) string {
		var out strings.Builder
		down := api.Names{Count: 1, First: []string{"web02"}}
		stages := []api.Stage{{Name: "roll", Total: 1, Failed: failed}}
		report := &api.Report{Run: "r", Status: api.Running, OutOfService: down, Stages: stages}
		var plain view.Palette
		view.Why(&out, report, &api.Why{Run: "r", Status: api.Running, OutOfService: down}, plain)
		return out.String()
	}
	assert.Contains(t, why(1), "muster retry r")
	assert.Contains(t, why(0), "Out of service: web02")
	assert.NotContains(t, why(0), "muster retry")
}
