package salt_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/saltlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const misspeltPlan = `
max_fail_percentage: 100
targets: {all: [web01, wbe01]}
stages:
  - {name: first, action: salt.state, targets: all, with: {states: [changes]}}
  - {name: second, action: salt.state, targets: all, with: {states: [changes]}}
  - {name: third, action: salt.state, targets: all, with: {states: [no_such_state]}}`

func TestACheckFailsAMisspeltMinionOrState(t *testing.T) {
	t.Parallel()
	master := saltlab.Start(t)
	master.WriteState("changes", "fine: test.succeed_with_changes")
	master.StartMinion("web01")
	sh := shell(t, master.URL, master.Password)
	_, code := sh.Report("run", sh.File(`
targets: {all: [web01]}
stages:
  - {name: key, action: salt.registered, targets: all, with: {accept: true}}
  - {name: up, action: salt.reachable, targets: all}`))
	assert.Zero(t, code)

	report, code := sh.Report("run", sh.File(misspeltPlan), "--check")
	rows := musterlab.Rows(report)
	assert.Equal(t, 1, code)
	failed(t, rows["first wbe01"].Result, "unknown_minion", `did you mean "web01"?`)
	assert.Empty(t, succeeded(t, rows["first web01"].Result, "1 of 1 state would change").Reason)
	assert.Equal(t, api.ReasonUnchecked, succeeded(t, rows["second web01"].Result, "stage first may change").Reason)
	failed(t, rows["third web01"].Result, "state_error", "no_such_state")
}
