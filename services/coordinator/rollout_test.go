package coordinator_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

// blockPlan takes a and then b through a block. Each stays in the stage hold until the test calls release.
const blockPlan = `
targets: {all: [a, b]}
stages:
  - name: roll
    targets: all
    max_unavailable: 1
    stages:
      - {name: hold, action: event.wait, with: {event: done}}
      - {name: apply, action: salt.state, with: {states: ntp}}
    rollback:
      - {name: undo, action: salt.state, with: {states: undo}}
    always:
      - {name: tidy, action: salt.state, with: {states: tidy}}`

func (r *rig) release(target string) { r.publish("muster.event.custom.done."+target, "") }

// sender sends a verb such as "pause" as the nats CLI does, by a request or by a published command.
type sender struct {
	*rig
	published bool
}

// bothWays runs a test twice on a run of blockPlan in which a is inside: with requests, and with published commands.
func bothWays(t *testing.T, test func(*testing.T, sender)) {
	t.Parallel()
	for name, published := range map[string]bool{"request": false, "command": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.lead()
			r.work()
			r.start("job", blockPlan)
			r.await("job.try.hold.a")
			test(t, sender{r, published})
		})
	}
}

// send does not wait for a published command to be carried out.
func (s sender) send(verb, body string) {
	s.t.Helper()
	if s.published {
		s.publish("muster.cmd.run."+verb, body)
		return
	}
	var report api.Report
	answer := s.ask("muster.api.run."+verb, body)
	require.NoError(s.t, json.Unmarshal([]byte(answer), &report))
	require.Equal(s.t, "job", report.Run, answer)
	assert.Equal(s.t, verb == "pause", report.Paused, "the answer shows what the verb did")
}

// refused returns the error code with which the verb is refused.
func (s sender) refused(verb, body string) string {
	s.t.Helper()
	if s.published {
		return s.refusal(s.publish("muster.cmd.run."+verb, body)).Code
	}
	var answer struct{ Error api.Error }
	require.NoError(s.t, json.Unmarshal([]byte(s.ask("muster.api.run."+verb, body)), &answer))
	return answer.Error.Code
}

const theJob = `{"run": "job"}`

// staysPaused lets a leave the block, and checks that b does not enter.
func (r *rig) staysPaused() {
	r.t.Helper()
	r.release("a")
	assert.Equal(r.t, api.Succeeded, r.await("job.ended.roll.a").Result.Status)
	report := r.report("job")
	assert.Equal(r.t, api.Running, report.Status)
	assert.True(r.t, report.Paused)
	assert.Equal(r.t, "when the run is resumed", report.Stages[0].Rollout.Next)
	assert.Empty(r.t, r.messages("muster.run.job.entered.roll.b"))
}

func TestAPauseLetsNoTargetEnterUntilTheRunIsResumed(t *testing.T) {
	bothWays(t, func(t *testing.T, s sender) {
		s.send("resume", theJob) // does nothing, because the run is not paused
		s.send("pause", theJob)
		s.send("pause", theJob)
		s.await("job.paused")
		s.staysPaused()

		s.send("resume", theJob)
		s.release("b")
		assert.Equal(t, api.Succeeded, s.verdict("job"))
		assert.False(t, s.report("job").Paused)
		assert.Len(t, s.messages("muster.run.job.paused"), 1)
		assert.Len(t, s.messages("muster.run.job.resumed"), 1)
	})
}

func TestAPauseIsRefusedWhereItCouldDoNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, s sender) {
		assert.Equal(t, api.CodeNotFound, s.refused("pause", `{"run": "other"}`))
		assert.Equal(t, api.CodeNotFound, s.refused("resume", `{"run": "other"}`))
		assert.Equal(t, api.CodeBadRequest, s.refused("pause", `{"run": "job", "now": true}`))
		s.send("cancel", theJob)
		assert.Equal(t, api.CodeConflict, s.refused("pause", theJob), "the run is stopping")
		s.release("a")
		s.verdict("job")
		assert.Equal(t, api.CodeConflict, s.refused("pause", theJob), "the run has ended")
	})
}

func TestACancelLetsTheTargetInsideFinishTheBlock(t *testing.T) {
	bothWays(t, func(t *testing.T, s sender) {
		s.send("pause", theJob) // a paused run needs no resume to stop
		s.send("cancel", theJob)
		assert.Equal(t, api.ReasonRunStopped, s.await("job.ended.roll.b").Result.Reason)
		s.release("a")
		assert.Equal(t, api.Cancelled, s.verdict("job"))
		assert.Equal(t, api.Succeeded, s.await("job.ended.roll.a").Result.Status)
	})
}

// stoppedNow checks that a skipped the rest of its stages, and ran its rollback and always stages.
func (r *rig) stoppedNow() {
	r.t.Helper()
	assert.Equal(r.t, api.Cancelled, r.verdict("job"))
	for stage, want := range map[string]api.Status{
		"hold": api.Skipped, "apply": api.Skipped, "undo": api.Succeeded, "tidy": api.Succeeded, "roll": api.Skipped,
	} {
		assert.Equal(r.t, want, r.await("job.ended."+stage+".a").Result.Status, stage)
	}
	assert.Equal(r.t, 2, r.tried())
	assert.Zero(r.t, r.report("job").OutOfService.Count)
}

func TestACancelWithNowSkipsToTheRollback(t *testing.T) {
	bothWays(t, func(t *testing.T, s sender) {
		s.send("cancel", `{"run": "job", "now": true}`)
		assert.True(t, s.await("job.stopping").Now)
		s.stoppedNow()
	})
}

func TestACancelWithNowHurriesARunThatIsStopping(t *testing.T) {
	bothWays(t, func(t *testing.T, s sender) {
		s.send("cancel", theJob)
		assert.False(t, s.await("job.stopping").Now)
		s.send("cancel", `{"run": "job", "now": true}`)
		s.stoppedNow()
	})
}

func TestAPauseSurvivesATakeover(t *testing.T) {
	t.Parallel()
	for name, duringOutage := range map[string]bool{"requested before": false, "published in between": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			stop := r.lead()
			r.work()
			r.start("job", blockPlan)
			if duringOutage {
				stop()
				r.release("a") // stored before the pause, and still b must not enter
				r.publish(api.CommandPause, theJob)
			} else {
				_, err := r.Pause(t.Context(), "job")
				require.NoError(t, err)
				stop()
			}
			r.lead()
			r.staysPaused()

			_, err := r.Resume(t.Context(), "job")
			require.NoError(t, err)
			r.release("b")
			assert.Equal(t, api.Succeeded, r.verdict("job"))
		})
	}
}

func TestTheAnswerToAStartHasThePlansWarnings(t *testing.T) {
	r := newRig(t)
	r.lead()
	started := r.start("job", `
targets: {all: [{name: a, labels: {rack: r1}}, b]}
stages: [{name: wait, action: event.wait, targets: all, with: {event: done}, max_unavailable: {per: rack, max: 1}}]`)
	const want = "plan:3: max_unavailable counts the targets that have no rack as one more group: b"
	assert.Equal(t, []string{want}, started.Warnings)
}

// watchedClock reports the timers that are set for exactly one duration.
type watchedClock struct {
	clockwork.Clock
	duration time.Duration
	set      chan struct{}
}

func (c watchedClock) NewTimer(d time.Duration) clockwork.Timer {
	timer := c.Clock.NewTimer(d)
	if d == c.duration {
		select {
		case c.set <- struct{}{}:
		default:
		}
	}
	return timer
}

// The test waits for the timer itself. The leader's heartbeat would let b enter too, but up to five seconds late.
func TestTheEndOfASoakWakesTheLeader(t *testing.T) {
	const soak = 7 * time.Minute
	r := newRig(t)
	clock := watchedClock{r.clock, soak, make(chan struct{}, 1)}
	r.config.Clock = clock
	r.lead()
	r.start("job", `
targets: {all: [a, b]}
stages: [{name: roll, targets: all, serial: 1, soak: 7m, stages: [{name: hold, action: event.wait, with: {event: done}}]}]`)
	r.release("a")
	left := r.await("job.ended.roll.a").Time
	select {
	case <-clock.set:
	case <-time.After(time.Minute):
		t.Fatal("the leader set no timer for the end of the soak")
	}
	assert.WithinDuration(t, left.Add(soak), r.report("job").Stages[0].Rollout.NextAt, 0)

	r.tick(soak - time.Second)
	assert.Equal(t, 1, r.report("job").Stages[0].Rollout.Waiting)
	r.tick(time.Second)
	assert.Equal(t, soak, r.await("job.entered.roll.b").Time.Sub(left))
	r.release("b")
	assert.Equal(t, api.Succeeded, r.verdict("job"))
}
