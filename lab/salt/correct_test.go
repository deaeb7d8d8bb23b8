package salt_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/saltlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const countedState = `
count:
  cmd.run:
    - name: echo ran >> {{ grains.scratch }}/prepared
`

const slowState = `
slow:
  cmd.run:
    - name: while [ ! -e {{ grains.scratch }}/let-go ]; do sleep 0.1; done
`

// The plan has a wrong state name for one minion, and a timeout that is too short for another.
// That state never ends by itself. Its timeout must still leave a busy master the time to start the job.
func TestARetryWithACorrectedPlanRepeatsNoFinishedState(t *testing.T) {
	t.Parallel()
	s := saltlab.Start(t)
	named, timed := s.StartMinion("named"), s.StartMinion("timed")
	s.WriteState("prepare", countedState)
	s.WriteState("slow", slowState)
	s.WriteState("app.migrate", "migrated: test.succeed_with_changes")
	sh := shell(t, s.URL, s.Password)
	const text = `
targets: {all: [{name: named, with: {migrate: {states: app.migrat}}}, timed]}
stages:
  - {name: registered, action: salt.registered, targets: all, with: {accept: true}}
  - {name: reachable, action: salt.reachable, targets: all}
  - {name: prepare, action: salt.state, targets: all, with: {states: prepare}, barrier: true}
  - {name: migrate, action: salt.state, targets: all, with: {states: app.migrate}, barrier: true}
  - {name: slow, action: salt.state, targets: all, with: {states: slow}, timeout: 20s}
`
	report, code := sh.Report("run", sh.File(text), "--id", "job")
	require.Equal(t, 1, code)
	rows := musterlab.Rows(report)
	require.Equal(t, []string{"state_error", api.ReasonTimeout},
		[]string{rows["migrate named"].Reason, rows["slow timed"].Reason})
	why := sh.Run("muster", "why", "job").Out
	assert.Contains(t, why, "muster retry job --limit timed --set slow.timeout=1m")
	assert.Contains(t, why, "muster retry job --limit named --plan PLAN")

	touch(t, named, "let-go")
	touch(t, timed, "let-go")
	corrected := strings.NewReplacer("app.migrat}", "app.migrate}", "timeout: 20s", "timeout: 5m").Replace(text)
	report, code = sh.Report("retry", "job", "--plan", sh.File(corrected))
	require.Equal(t, 0, code)
	rows = musterlab.Rows(report)
	assert.Equal(t, []string{"succeeded", "succeeded"}, []string{verdict(rows["migrate named"]), verdict(rows["slow timed"])})
	assert.Equal(t, []string{"ran\n", "ran\n"}, []string{read(named, "prepared"), read(timed, "prepared")})
}
