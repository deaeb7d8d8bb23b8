package natscli_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// Every stage of rolloutPlan waits for an event of its own name, so the test decides when a host moves on.
const rolloutPlan = `
targets: {web: [web1, web2, web3]}
stages:
  - name: roll
    targets: web
    max_unavailable: 1
    stages:
      - {name: upgrade, action: event.wait, with: {event: upgrade}}
      - {name: check, action: event.wait, with: {event: check}}
    rollback: [{name: downgrade, action: event.wait, with: {event: downgrade}}]
    always: [{name: unsilence, action: event.wait, with: {event: unsilence}}]`

// The test uses the cluster, because the single server has no users.
func TestCIPausesResumesAndCancelsARollout(t *testing.T) {
	t.Parallel()
	cluster := musterlab.StartNATS(t, 3)
	musterlab.NewShell(t, cluster.As("coordinator")...).Start("muster-coordinator").Await(t, `"active"`)
	ci := musterlab.NewShell(t, cluster.As("ci")...)

	t.Run("by request", func(t *testing.T) {
		o := &operator{ci, t}
		o.driveRollout("asked", func(verb, body string) { require.NotContains(t, o.ask(verb, body), `"error"`) })
	})
	t.Run("by published command", func(t *testing.T) {
		o := &operator{ci, t}
		o.driveRollout("published", func(verb, body string) { o.publish("muster.cmd.run."+verb, body) })
	})
}

// driveRollout pauses a rollout while web1 is inside, resumes it, and cancels it while web2 is inside. It calls send to
// start, pause, resume and cancel the run.
func (o *operator) driveRollout(id string, send func(verb, body string)) {
	t, run := o.t, fmt.Sprintf(`{"run": %q}`, id)
	await := func(record string) string {
		message := o.next("muster.run." + id + "." + record)
		o.fits("Record", message)
		return message
	}
	pass := func(host string, stages ...string) {
		for _, stage := range stages {
			await("try." + stage + "." + host)
			o.publish("muster.event.custom."+stage+"."+host, run)
		}
	}

	send("start", fmt.Sprintf(`{"id": %q, "plan": %q}`, id, rolloutPlan))
	await("entered.roll.web1")
	send("pause", run)
	await("paused")
	pass("web1", "upgrade", "check", "unsilence")
	assert.Contains(t, await("ended.roll.web1"), `"status":"succeeded"`, "a pause lets a host finish the block")
	report := o.report(run)
	assert.Equal(t, api.Running, report.Status)
	assert.True(t, report.Paused)
	assert.Empty(t, report.Stages[0].Rollout.Inside, "a pause lets no host enter")
	assert.Equal(t, 2, report.Stages[0].Rollout.Waiting)

	send("resume", run)
	await("resumed")
	await("try.upgrade.web2")
	assert.False(t, o.report(run).Paused)

	send("cancel", run)
	await("stopping")
	report = o.report(run)
	assert.Equal(t, api.Stopping, report.Status)
	assert.Equal(t, []api.Inside{{Name: "web2", Stage: "upgrade"}}, report.Stages[0].Rollout.Inside,
		"a plain cancel does not end the wait")

	now := fmt.Sprintf(`{"run": %q, "now": true}`, id)
	o.fits("CancelRequest", now)
	send("cancel", now)
	pass("web2", "downgrade", "unsilence")
	assert.Contains(t, await("finished"), `"status":"cancelled"`)

	var page api.TargetsPage
	require.NoError(t, json.Unmarshal([]byte(o.ask("targets", run)), &page))
	rows := map[string]api.Target{}
	for _, row := range page.Targets {
		rows[row.Stage+" "+row.Name] = row
	}
	assert.True(t, rows["roll web2"].RolledBack)
	assert.Equal(t, api.Skipped, rows["check web2"].Status)
	assert.Equal(t, api.Succeeded, rows["unsilence web2"].Status)
	assert.Equal(t, api.Skipped, rows["roll web3"].Status)
	assert.Zero(t, rows["unsilence web3"].Attempts, "always does not run for a host that never entered")
	assert.Zero(t, o.report(run).OutOfService.Count)
}

// report returns the report of a run, after checking it against the published schema.
func (o *operator) report(request string) (report api.Report) {
	o.t.Helper()
	answer := o.ask("get", request)
	o.fits("Report", answer)
	require.NoError(o.t, json.Unmarshal([]byte(answer), &report))
	return report
}
