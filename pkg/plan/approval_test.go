package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/plan"
)

func TestEachFormOfApprovalIsRead(t *testing.T) {
	for text, want := range map[string]plan.Approval{
		"Start":            {Start: true},
		"batches":          {Batches: true},
		"[start, batches]": {Start: true, Batches: true},
		"{at: batches, timeout: 4h, not_by_starter: yes}": {Batches: true, Timeout: 4 * time.Hour, NotByStarter: true},
	} {
		assert.Equal(t, want, parse(t, withStage("serial: 1, approval: "+text)).Stages[1].Approval, text)
	}
}

func TestAnApprovalThatWouldNeverAskIsRefused(t *testing.T) {
	for keys, want := range map[string]string{
		"approval: batches":                    "needs a serial that makes several batches",
		"approval: batches, serial: 100%":      "needs a serial that makes several batches",
		"approval: batches, serial: 0":         "needs a serial that makes several batches",
		"approval: true":                       `approval must be start, batches or [start, batches], not "true"`,
		"approval: ''":                         "approval is empty",
		"approval: {}":                         "approval is empty",
		"approval: {at: []}":                   "at is empty",
		"approval: {timeout: 1h}":              "approval needs at",
		"approval: {at: start, timeout: 0}":    "timeout must be at least 1s",
		"approval: {at: start, not_by: me}":    `unknown key "not_by"`,
		"approval: {at: start, timeout: null}": "timeout is empty",
	} {
		got := refusal(t, withStage(keys))
		assert.Contains(t, got, "plan.yaml:4: ", keys)
		assert.Contains(t, got, want, keys)
	}
	warnings := parse(t, withStage("approval: batches, serial: 50")).Warnings
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0].Message, "will ask for no approval")
}
