package core_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// play starts a plan, and then carries out the commands of a transcript.
func play(t *testing.T, text string, commands ...string) *scene {
	parsed, err := plan.Parse(services.Catalog(), "plan.yaml", []byte(text))
	require.NoError(t, err)
	s := &scene{world: newWorld(t), plan: parsed}
	s.then(append([]string{"start"}, commands...)...)
	return s
}

func (s *scene) then(commands ...string) {
	for _, command := range commands {
		s.do(strings.Fields(command))
		s.settle()
	}
}

// causeOf returns the newest run's cause that has this reason.
func (s *scene) causeOf(reason string) api.Cause {
	causes := s.last().Why(nil).Causes
	i := slices.IndexFunc(causes, func(c api.Cause) bool { return c.Reason == reason })
	require.GreaterOrEqual(s.t, i, 0, "%+v", causes)
	return causes[i]
}

// paste carries out a suggested retry, and returns the targets that are then at work.
func (s *scene) paste(command string) (targets []string) {
	require.Contains(s.t, command, "muster retry ")
	_, limit, _ := strings.Cut(command, " --limit ")
	require.NoError(s.t, s.retry(limit, ""), command)
	s.settle()
	for _, m := range s.open() {
		targets = append(targets, m.Target)
	}
	return targets
}

func TestTheCommandOfACauseRetriesExactlyItsTargets(t *testing.T) {
	for _, keys := range []string{"", ", max_unavailable: 3000"} {
		s := play(t, `{targets: {all: ["h[0001:3000]"]}, stages: [{name: s, action: maas.deploy, targets: all`+keys+`}]}`)
		byReason := map[string][]string{}
		for i, m := range s.open() {
			result := api.Result{Status: api.Succeeded}
			if i > 0 {
				result = api.Result{Status: api.Failed, Reason: fmt.Sprint("fault", i%2), Message: m.Target + " is broken"}
			}
			byReason[result.Reason] = append(byReason[result.Reason], m.Target)
			s.answer(m, result)
		}
		s.settle()
		require.True(t, s.last().Finished())
		first, second := s.causeOf("fault0").Command, s.causeOf("fault1").Command
		assert.Less(t, len(first), 50)
		assert.Equal(t, byReason["fault0"], s.paste(first))
		for _, m := range s.open() {
			s.answer(m, api.Result{Status: api.Succeeded})
		}
		s.settle()
		_, limit, _ := strings.Cut(first, " --limit ")
		assert.ErrorContains(t, s.retry(limit, ""), "nothing to retry")
		assert.Equal(t, byReason["fault1"], s.paste(second), "the other command still works after the first retry")
	}
}

func TestALimitDoesNotNameATargetThatIsAlsoAGroup(t *testing.T) {
	s := play(t, `{targets: {db: [db, db2, db3]}, stages: [{name: s, action: maas.deploy, targets: db}]}`,
		"fail db", "timeout db2", "ok db3")
	assert.Regexp(t, `^muster retry first --limit db2 --set s.timeout=`, s.causeOf(api.ReasonTimeout).Correction.Command)
	assert.Equal(t, []string{"db"}, s.paste(s.causeOf("broken").Command))
}

const rollOfThree = `
targets: {all: [a, b, c]}
stages:
  - name: roll
    targets: all
    max_unavailable: 2
    max_fail_percentage: 100
    stages: [{name: patch, action: maas.deploy}]
    rollback: [{name: undo, action: maas.deploy}]`

func TestNoRetryIsOfferedWhileItWouldBeRefused(t *testing.T) {
	s := play(t, rollOfThree, "fail a")
	require.Error(t, s.retry("", ""))
	assert.Empty(t, s.causeOf("broken").Command)
	assert.Contains(t, s.causeOf("broken").Advice, "rollback")
	assert.Equal(t, []string{"c"}, s.last().Why(nil).Rollouts[0].FirstWaiting)

	s.then("cancel", "ok a")
	require.Equal(t, api.Stopping, s.last().Report().Status)
	command := s.causeOf("broken").Command
	assert.Equal(t, "muster watch first; muster retry first --limit a", command)
	s.then("ok b")
	assert.Equal(t, []string{"a"}, s.paste(command))
}

func TestACancelledRunOffersToDoTheRest(t *testing.T) {
	s := play(t, rollOfThree, "cancel", "ok a", "ok b")
	rest := s.causeOf(api.ReasonRunStopped)
	assert.Equal(t, api.Names{Count: 1, First: []string{"c"}}, rest.Targets)
	assert.Equal(t, []string{"c"}, s.paste(rest.Command))
}

func TestEveryGroupThatIsOutOfBudgetIsShownOrCounted(t *testing.T) {
	var targets []string
	for rack := range 9 {
		targets = append(targets, fmt.Sprintf(`{name: "r%d[a:c]", labels: {rack: r%[1]d}}`, rack))
	}
	s := play(t, `{targets: {all: [`+strings.Join(targets, ", ")+`]},
  stages: [{name: s, action: maas.deploy, targets: all, limits: [{per: rack, max_failures: 1}]}]}`, "fail r1a r4a")
	scopes := func(run *core.Run) (scopes []string, more int) {
		for _, b := range run.Report().Stages[0].Budgets[1:] {
			scopes, more = append(scopes, b.Scope), more+b.MoreSpent
		}
		return scopes, more
	}
	shown, more := scopes(s.last())
	assert.Equal(t, []string{"rack r1", "rack r4"}, shown)
	assert.Zero(t, more)
	s.then("fail r0a r2a r3a r5a r6a r7a r7b")
	shown, more = scopes(s.last())
	assert.Equal(t, "rack r7", shown[0], "the worst comes first")
	assert.Equal(t, 8, len(shown)+more)
}
