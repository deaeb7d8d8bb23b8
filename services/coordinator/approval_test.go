package coordinator_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

// approvalPlan asks before b and before c. Each target waits until the test calls release.
const approvalPlan = `
targets: {all: [a, b, c]}
stages:
  - {name: hold, targets: all, action: event.wait, with: {event: done}, serial: 1, approval: {at: batches, timeout: 1h}}`

// awaitFirstRequest starts the run "job", and takes it to its request before b.
func (r *rig) awaitFirstRequest() {
	r.start("job", approvalPlan)
	r.await("job.try.hold.a")
	r.release("a")
	r.await("job.approval.hold")
}

func TestAnApprovalReleasesOneBatch(t *testing.T) {
	for name, published := range map[string]bool{"request": false, "command": true} {
		t.Run(name, func(t *testing.T) {
			s := sender{newRig(t), published}
			s.lead()
			s.awaitFirstRequest()
			assert.Equal(t, api.CodeNotFound, s.refused("approve", `{"run": "job", "stage": "other"}`))
			assert.Equal(t, api.CodeConflict, s.refused("approve", `{"run": "job", "request": 2}`))
			s.send("approve", `{"run": "job", "reason": "healthy"}`)
			assert.Equal(t, &api.Command{Verb: api.VerbApprove, Reason: "healthy"}, s.await("job.approved.hold").Command)
			s.await("job.try.hold.b")
			assert.Equal(t, api.CodeConflict, s.refused("approve", theJob))

			s.release("b")
			s.await("job.ended.hold.b")
			assert.Equal(t, api.CodeConflict, s.refused("approve", theJob), "the clock has not moved since the first approval")
			assert.Equal(t, api.CodeConflict, s.refused("approve", `{"run": "job", "request": 1}`))
			require.Len(t, s.report("job").Approvals, 1)
			assert.Empty(t, s.messages("muster.run.job.try.hold.c"))
		})
	}
}

func TestOnlyAnOperatorApproves(t *testing.T) {
	r := newRig(t)
	r.lead()
	r.awaitFirstRequest()
	assert.Contains(t, r.ask("muster.by.ci.robot.api.run.approve", theJob), api.CodeNotAllowed)
	assert.Equal(t, api.CodeNotAllowed, r.refusal(r.publish("muster.by.ci.robot.cmd.run.approve", theJob)).Code)
	r.publish("muster.by.operator.oncall.cmd.run.approve", theJob)
	assert.Equal(t, "oncall", r.await("job.approved.hold").Command.By)
}

func TestAStoredApprovalAnswersOnlyARequestThatWasOpenBeforeIt(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.awaitFirstRequest()
	stop()
	r.publish(api.CommandApprove, theJob)
	early := r.publish(api.CommandApprove, `{"run": "job", "request": 2}`)
	r.clock.Advance(2 * time.Hour) // an outage does not count against the timeout
	r.lead()
	assert.Equal(t, api.CodeConflict, r.refusal(early).Code)
	r.await("job.try.hold.b")
	r.release("b")
	r.await("job.ended.hold.b")
	require.Len(t, r.report("job").Approvals, 1)

	r.tick(time.Hour)
	finished := r.await("job.finished")
	assert.Equal(t, api.Failed, finished.Status)
	assert.Equal(t, "stage hold: no approval came within 1h for batch 3 of 3, with 1 target", finished.Message)
	assert.Empty(t, finished.Summary.Approvals)
}

func TestAnApprovalThatIsReadLateDoesNotAnswerANewerRequest(t *testing.T) {
	r := newRig(t)
	r.lead()
	r.start("job", approvalPlan)
	r.await("job.try.hold.a")
	// A start that waits for the model's plan holds up the later commands that name the same run.
	model, err := r.Conn.SubscribeSync(api.SubjectModelPlan)
	require.NoError(t, err)
	r.publish(api.CommandStart, api.StartRequest{ID: "job", Model: true})
	question, err := model.NextMsg(time.Minute)
	require.NoError(t, err)
	early := r.publish(api.CommandApprove, theJob)
	r.release("a")
	r.await("job.approval.hold")
	require.NoError(t, question.Respond([]byte("{}")))

	assert.Contains(t, r.refusal(early).Message, "was published before run job asked")
	assert.Len(t, r.report("job").Approvals, 1)
}
