package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

// store returns the directory of an embedded run.
func (u *user) store(id string) string { return filepath.Join(u.env["MUSTER_DATA"], "runs", id) }

func (u *user) runs() []api.Report { return decode[api.RunList](u.exits(0, "runs", "--json")).Runs }

func (u *user) status(id string) api.Report {
	return decode[api.Report](u.exits(0, "status", id, "--json"))
}

func TestTenSimultaneousRetriesStartOneRunAndAllFollowIt(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.exits(3, "run", u.doorPlan(newDoor(t, false), "100ms"), "--id", "first")
	var retries []*command
	for range 10 {
		retries = append(retries, u.begin("retry", "first", "--json"))
	}
	followed := map[string]int{}
	for _, retry := range retries {
		followed[decode[api.Report](retry.exits(3)).Run]++
	}
	assert.Equal(t, map[string]int{u.status("first").RetriedBy: 10}, followed)
	assert.Len(t, u.runs(), 2)
}

func TestRetryAndWhyFollowTheLine(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"embedded", "on muster up", "on a named server"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			u, b := newUser(t), newDoor(t, false)
			if where != "embedded" {
				u.serve()
			}
			if where == "on muster up" {
				delete(u.env, "NATS_URL")
			}
			u.exits(3, "run", u.doorPlan(b, "100ms"), "--id", "first")
			u.exits(3, "retry", "first", "--id", "second")
			u.exits(3, "retry", "first", "--id", "third").says("Going on from its newest retry, run second")
			assert.Equal(t, "second", u.status("first").RetriedBy)
			assert.Equal(t, "second", u.status("third").RetryOf)
			assert.Contains(t, u.exits(0, "status", "first").out.String(), "It was retried by run second")
			why := u.exits(0, "why", "first").says("its newest retry, run third").out.String()
			assert.Contains(t, why, "Run third, a retry of second: degraded")
			assert.True(t, decode[api.Report](u.exits(3, "retry", "first", "--id", "third", "--json")).Repeated)

			b.open.Store(true)
			u.exits(0, "retry", "second", "--id", "fourth")
			assert.Contains(t, u.exits(0, "retry", "first").out.String(),
				"Nothing to retry: run first was retried, and run fourth succeeded")
			last := u.exits(0, "retry", "fourth", "--json").says("Nothing to retry: run fourth succeeded")
			assert.True(t, decode[api.Report](last).Repeated)
			assert.Equal(t, "fourth\n", u.exits(0, "retry", "first", "--detach").out.String())
			assert.Len(t, u.runs(), 4)

			redone := decode[api.Report](u.exits(0, "retry", "first", "--limit", "a", "--from", "door", "--json"))
			assert.Equal(t, "fourth", redone.RetryOf)
		})
	}
}

func TestARetryThatIsUnderWayIsJoinedAndOneThatWasInterruptedIsResumed(t *testing.T) {
	t.Parallel()
	u, b := newUser(t), newDoor(t, false)
	first := u.begin("run", u.doorPlan(b, "10m"), "--id", "first").says("a succeeded")
	u.exits(0, "cancel", "first")
	first.exits(1)
	second := u.begin("retry", "first", "--id", "second").says("2 targets")
	assert.Equal(t, "second", u.status("first").RetriedBy)
	assert.Equal(t, "second\n", u.exits(0, "retry", "first", "--detach").says("Joining").out.String())
	second.interrupt()
	second.exits(130)
	assert.Contains(t, u.exits(0, "why", "first").out.String(), "muster resume second")

	joined := u.begin("retry", "first", "--json").says("by run second. Joining").says("2 targets")
	u.exits(0, "retry", "first", "--limit", "a", "--from", "door", "--detach").says("another go in that retry, run second")
	joined.says("retry: 1 result")
	b.open.Store(true)
	assert.Equal(t, "second", decode[api.Report](joined.exits(0)).Run)
}

func TestALineOutlastsTheDeletionOfAnyOfItsRuns(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.doorPlan(newDoor(t, false), "100ms")
	u.exits(3, "run", plan, "--id", "first")
	u.exits(3, "retry", "first", "--id", "second")
	u.exits(3, "retry", "first", "--id", "third")

	require.NoError(t, os.RemoveAll(u.store("second")))
	assert.Equal(t, "third", u.status("first").RetriedBy)
	assert.Equal(t, "third", decode[api.Report](u.exits(3, "retry", "first", "--id", "fourth", "--json")).RetryOf)

	require.NoError(t, os.RemoveAll(u.store("fourth")))
	assert.Empty(t, u.status("third").RetriedBy)
	assert.Equal(t, "third", decode[api.Report](u.exits(3, "retry", "first", "--json")).RetryOf)

	require.NoError(t, os.RemoveAll(u.store("first")))
	u.exits(3, "run", plan, "--id", "first")
	assert.Empty(t, u.status("first").RetriedBy, "it is another run, with the same id")
}

func TestOfAForkInOldStoresTheNewestBranchGoesOn(t *testing.T) {
	t.Parallel()
	u, aside := newUser(t), filepath.Join(t.TempDir(), "aside")
	u.exits(3, "run", u.doorPlan(newDoor(t, false), "100ms"), "--id", "first")
	u.exits(3, "retry", "first", "--id", "older")
	require.NoError(t, os.Rename(u.store("older"), aside))
	u.exits(3, "retry", "first", "--id", "younger")
	require.NoError(t, os.Rename(aside, u.store("older")))
	for _, id := range []string{"first", "older", "younger"} {
		require.NoError(t, os.Remove(filepath.Join(u.store(id), "line.json")))
	}

	note := filepath.Join(u.store("younger"), "store.json")
	text, err := os.ReadFile(note)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(note, []byte(`{"v": 99}`), 0o600))
	u.exits(2, "retry", "first").says("cannot tell whether run younger is a retry")
	require.NoError(t, os.WriteFile(note, text, 0o600))

	assert.Equal(t, "younger", u.status("first").RetriedBy)
	assert.Equal(t, "younger", decode[api.Report](u.exits(3, "retry", "first", "--json")).RetryOf)
}
