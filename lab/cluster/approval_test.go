package cluster_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/pkg/api"
)

// canaryPlan asks for approval after its first target. A target stays in the block until it gets the event "healthy".
const canaryPlan = `
targets: {all: [%[1]s-canary, %[1]s-rest]}
stages:
  - name: roll
    targets: all
    serial: [1, "100%%"]
    approval: batches
    stages:
      - {name: healthy, action: event.wait, with: {event: healthy}}
`

func TestOnlyANamedOperatorLetsARolloutPastItsCanary(t *testing.T) {
	t.Parallel()
	s := newSite(t, "MUSTER_RETAIN=1s")
	metrics := fmt.Sprint("127.0.0.1:", labtest.FreePort(t))
	s.as("coordinator").With("MUSTER_METRICS="+metrics).Start("muster-coordinator").Await(t, `"active"`)
	for name, role := range map[string]string{"pipeline": "ci", "oncall": "operator"} {
		succeeds(t, s.sh.Run("muster", "user", "add", name, "--role", role, "--cluster", s.Dir))
	}
	s.Reload()
	for _, run := range []string{"job", "other"} {
		s.must("pipeline", "muster", "run", s.sh.File(fmt.Sprintf(canaryPlan, run)), "--id", run, "--reason", "patch", "--detach")
		s.signal("healthy", run+"-canary")
		s.until("the run asks", func() bool { return len(s.status(run).Approvals) == 1 })
	}

	refused := s.as("pipeline").Run("muster", "approve", "job")
	assert.Equal(t, 2, refused.Code)
	assert.Contains(t, refused.Err, "only an operator can approve")
	assert.Contains(t, s.request("pipeline", api.SubjectRunApprove, `{"run": "job"}`), api.CodeNotAllowed)
	for _, user := range []string{"pipeline", "viewer", "operator"} {
		s.approveInTheNameOf(user, "oncall")
	}
	// Commands are carried out in order. So once this one is refused, any forged command would have taken effect.
	s.must("pipeline", "nats", "pub", "-J", "-H", "By:oncall", api.CommandApprove, `{"run": "job", "reason": "last try"}`)
	s.until("the command is refused", func() bool {
		return slices.Contains(s.history("job"), "pipeline approve (last try): not_allowed")
	})
	assert.Contains(t, s.request("operator", api.SubjectRunApprove, `{"run": "job", "by": "oncall"}`), api.CodeBadRequest)
	s.stillWaits("job")

	assert.NotContains(t, s.request("oncall", api.SubjectRunApprove, `{"run": "job", "reason": "healthy"}`), `"error"`)
	s.until("the second batch enters", func() bool { return s.status("job").Stages[0].Running == 1 })
	s.signal("healthy", "job-rest")
	s.until("the run is purged", func() bool {
		return strings.Contains(s.as("viewer").Run("muster", "status", "job").Err, "there is no run")
	})
	s.stillWaits("other")
	s.until("the metrics show the request", func() bool {
		return strings.Contains(get("http://"+metrics+"/metrics"), `approval_requested_timestamp_seconds{run="other"`)
	})

	s.until("the approval is listed", func() bool { return slices.Contains(s.history("job"), "oncall approve (healthy)") })
	assert.Equal(t, []string{
		"pipeline run (patch)",
		"pipeline approve (): not_allowed",
		"pipeline approve (): not_allowed",
		"pipeline approve (last try): not_allowed",
		"operator approve (): bad_request",
		"oncall approve (healthy)",
	}, s.history("job"))
	assert.Equal(t, []string{"pipeline run (patch)"}, s.history("other"))
}

// approveInTheNameOf has a user publish an approval of the run "job" on each subject that could lend it another name.
func (s *site) approveInTheNameOf(user, name string) {
	conn := s.Connect(user)
	conn.SetErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}) // the server reports each subject that it refuses
	body, command := []byte(`{"run": "job"}`), api.Command{By: name, Verb: api.VerbApprove}
	record, err := json.Marshal(api.Record{
		V: 2, Kind: api.KindApproved, Run: "job", Stage: "roll", Approval: &api.Approval{Stage: "roll", Request: 1},
		Command: &command,
	})
	require.NoError(s.t, err)
	entry, err := json.Marshal(api.HistoryEntry{ID: "forged", Run: "job", Command: command})
	require.NoError(s.t, err)
	for subject, data := range map[string][]byte{
		"muster.by.operator." + name + ".api.run.approve": body,
		"muster.by.operator." + name + ".cmd.run.approve": body,
		"muster.run.job.approved.roll":                    record,
		"muster.history.done.job." + name + ".forged":     entry,
		"muster.event.custom.approved.job-rest":           []byte("{}"),
	} {
		require.NoError(s.t, conn.PublishRequest(subject, conn.NewInbox(), data))
	}
	require.NoError(s.t, conn.FlushTimeout(time.Minute))
}

func (s *site) until(what string, holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(200 * time.Millisecond) {
		require.True(s.t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

// request sends a request with the nats CLI, and returns the answer.
func (s *site) request(user, subject, body string) string {
	s.t.Helper()
	return s.must(user, "nats", "request", "--raw", "--timeout", "1m", subject, body)
}

func (s *site) status(run string) (report api.Report) {
	s.t.Helper()
	require.NoError(s.t, json.Unmarshal([]byte(s.must("viewer", "muster", "status", run, "--json")), &report))
	return report
}

func (s *site) stillWaits(run string) {
	s.t.Helper()
	report := s.status(run)
	require.Len(s.t, report.Approvals, 1)
	assert.Equal(s.t, 1, report.Approvals[0].Request)
	assert.Equal(s.t, api.Pending, report.Stages[0].Targets[1].Status)
}

// history returns a line for each entry of a run's history: the user, the verb, the reason and any refusal.
func (s *site) history(run string) (lines []string) {
	s.t.Helper()
	var entries []api.HistoryEntry
	require.NoError(s.t, json.Unmarshal([]byte(s.must("viewer", "muster", "history", run, "--json")), &entries))
	for _, e := range entries {
		line := fmt.Sprintf("%s %s (%s)", e.By, e.Verb, e.Reason)
		if e.Refused != nil {
			line += ": " + e.Refused.Code
		}
		lines = append(lines, line)
	}
	return lines
}
