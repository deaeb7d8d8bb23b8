package coordinator_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

func TestAPlanStartsInEveryFormThatTheBusTakes(t *testing.T) {
	r := newRig(t)
	r.lead()
	r.work()
	const asJSON = `{"targets": {"all": ["a"]},
		"stages": [{"name": "s", "action": "salt.state", "targets": "all", "with": {"states": ["x"]}}]}`
	for _, body := range []string{statePlan("a"), "\uFEFF" + asJSON, `{"id": "named", "plan": ` + asJSON + `}`} {
		var started api.Started
		require.NoError(t, json.Unmarshal([]byte(r.ask(api.SubjectRunStart, body)), &started))
		assert.Equal(t, "succeeded", r.ask(api.SubjectRunWait, fmt.Sprintf(`{"run": %q, "format": "text"}`, started.Run)))
	}
	runs, err := r.Runs(t.Context())
	require.NoError(t, err)
	assert.Len(t, runs, 3)
}

func TestRefusalsSayWhyInTheBodyAndStartNothing(t *testing.T) {
	r := newRig(t)
	r.lead()
	plan, _ := json.Marshal(statePlan("a"))
	for _, c := range []struct{ subject, body, code, message string }{
		{api.SubjectRunStart, statePlan("a") + "\nnam: x", api.CodeBadPlan, `plan:3: unknown key "nam"`},
		{api.SubjectRunStart, `{"id": "a.b", "plan": ` + string(plan) + `}`, api.CodeBadRequest, "no dots"},
		{api.SubjectRunStart, `{"limit": "b", "plan": ` + string(plan) + `}`, api.CodeBadRequest, "picks no target"},
		{api.SubjectRunStart, `{"id": "x"}`, api.CodeBadRequest, "exactly one of"},
		{api.SubjectRunStart, `{"plan_ref": "gone"}`, api.CodeNotFound, "no object"},
		{api.SubjectRunStart, `{"model": true}`, api.CodeBackend, "nobody runs reclass"},
		{api.SubjectRunStart, sourcePlan("{salt: '*', via: east}"), api.CodeBackend, "group all: nobody runs salt-bridge/east"},
		{api.SubjectRunStart, sourcePlan("{inventory: /etc/passwd}"), api.CodeBadPlan, "plan:1: no service opens a path"},
		{api.SubjectRunStart, filePlan, api.CodeBadPlan, "plan:2: no service opens a path"},
		{api.SubjectRunGet, `{"run": "nope"}`, api.CodeNotFound, "no run"},
		{api.SubjectRunGet, `{"id": "nope"}`, api.CodeBadRequest, `unknown field "id"`},
		{api.SubjectRunCancel, ``, api.CodeBadRequest, "name the run"},
	} {
		var answer struct{ Error api.Error }
		require.NoError(t, json.Unmarshal([]byte(r.ask(c.subject, c.body)), &answer))
		assert.Equal(t, c.code, answer.Error.Code, c.body)
		assert.Contains(t, answer.Error.Message, c.message)
	}
	assert.JSONEq(t, `{"runs": []}`, r.ask(api.SubjectRunList, ""))
}

func TestTheSameIDJoinsTheSamePlanAndNoOther(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	assert.Equal(t, &api.Started{Run: "job", Missing: []string{"salt-bridge"}}, r.start("job", statePlan("a")))
	for _, when := range []string{"under way", "finished, after a restart"} {
		assert.True(t, r.start("job", "# the same\n"+statePlan(`"a"`)).Joined, when)
		_, err := r.Start(t.Context(), request("job", statePlan("b")))
		require.ErrorIs(t, err, code(api.CodeConflict), when)

		stopWork := r.work()
		assert.Equal(t, api.Succeeded, r.verdict("job"))
		stopWork()
		stop()
		stop = r.lead()
	}
	assert.Equal(t, 1, r.tried())
}

func TestARefusedCommandYieldsAnEvent(t *testing.T) {
	r := newRig(t)
	r.lead()
	sequence := r.publish(api.CommandRetry, api.RetryRequest{Run: "nope"})
	refusal, _ := bustest.Await(r.Bus, "muster.event.command.refused.run.retry", 0, func(api.Refusal) bool { return true })
	assert.Equal(t, sequence, refusal.Sequence)
	assert.Equal(t, api.CodeNotFound, refusal.Error.Code)
}

func TestRetryGoesOnInTheRunAndThenInASequel(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.work()
	r.answer("a", worker.Fail("broken", "no"))
	r.answer("b", worker.Waiting("soon"))
	r.start("first", statePlan("a, b, c"))
	r.await("first.ended.apply.a")

	r.answer("a", nil)
	started, err := r.Retry(t.Context(), api.RetryRequest{Run: "first"})
	require.NoError(t, err)
	assert.Equal(t, "first", started.Run)
	r.answer("b", worker.Fail("broken", "no"))
	assert.Equal(t, api.Degraded, r.verdict("first"))

	stop()
	r.lead()
	r.answer("b", nil)
	r.publish(api.CommandRetry, api.RetryRequest{Run: "first", ID: "second"})
	assert.Equal(t, api.Succeeded, r.verdict("second"))
	report, err := r.Report(t.Context(), "second")
	require.NoError(t, err)
	assert.Equal(t, "first", report.RetryOf)
	assert.Equal(t, 2, report.Stages[0].Targets[0].Attempts)
	assert.Equal(t, 5, r.tried(), "a and b twice, c once")
}

func TestLargePlansParametersAndReportsPassThroughSmallMessages(t *testing.T) {
	const targets = 1200
	r := newRig(t)
	stop := r.lead()
	motd := strings.Repeat("x", 2<<20)
	r.start("large", fmt.Sprintf(`
targets: {all: [{name: "h[1:%d]", labels: {note: %s}}], one: [h1]}
stages:
  - {name: wide, action: salt.state, targets: all, with: {states: ntp}}
  - {name: deep, action: salt.state, targets: one, barrier: true, with: {states: ntp}}
  - {name: last, action: salt.state, targets: one, with: {states: ntp, pillar: {motd: %s}}}`, targets, motd[:1000], motd))
	stop()
	r.lead()
	r.work()
	report, err := r.Wait(t.Context(), "large")
	require.NoError(t, err)
	assert.Equal(t, api.Succeeded, report.Status)

	report, err = r.Report(t.Context(), "large")
	require.NoError(t, err)
	require.Len(t, report.Stages[0].Targets, targets)
	assert.Equal(t, "h1200", report.Stages[0].Targets[targets-1].Name)
	r.start("again", strings.Replace(statePlan("h1"), "ntp", "ntp, pillar: {motd: "+motd+"}", 1))
	r.verdict("again")
	r.mu.Lock()
	defer r.mu.Unlock()
	assert.Len(t, r.pillar["motd"], len(motd))
}

func TestHostsShowsTheLatestOfEachKindAndItsAge(t *testing.T) {
	r := newRig(t)
	fact := func(noun, what, name string, age time.Duration, fact api.Fact) {
		event := api.NewEvent("1", "test", noun, what, name, fact)
		event.Time = r.clock.Now().Add(-age)
		r.publish(api.EventSubject(noun, what, name), event)
	}
	fact(api.NounMachine, api.WhatStatus, "kvm01.dc", time.Hour, api.Fact{State: "Deploying"})
	fact(api.NounMachine, api.WhatStatus, "kvm01.dc", time.Minute, api.Fact{State: "Deployed", Address: "192.0.2.1"})
	fact(api.NounMinion, api.WhatRegistered, "kvm01.dc", time.Second, api.Fact{State: "accepted"})
	fact(api.NounVM, api.WhatUp, "ctl01.dc", time.Hour, api.Fact{State: "running", Parent: "kvm01.dc"})
	fact(api.NounVM, api.WhatDown, "ctl01.dc", 0, api.Fact{State: "shut off"})
	r.lead()

	hosts, err := r.Hosts(t.Context(), "")
	require.NoError(t, err)
	require.Len(t, hosts, 2)
	assert.Equal(t, []any{"shut off", "kvm01.dc"}, []any{hosts[0].VM.State, hosts[0].Parent})
	assert.Equal(t, "Deployed", hosts[1].Machine.State)
	assert.Equal(t, []int64{60, 1}, []int64{hosts[1].Machine.AgeSeconds, hosts[1].Minion.AgeSeconds})
	hosts, err = r.Hosts(t.Context(), "kvm*")
	require.NoError(t, err)
	assert.Len(t, hosts, 1)
}

func TestCancelWaitsForAChangeOnlyWhileItsWorkerIsThere(t *testing.T) {
	r := newRig(t)
	r.lead()
	stop := r.work()
	r.answer("a", worker.Working("applying"))
	r.start("job", statePlan("a, b"))
	r.await("job.ended.apply.b")
	report, err := r.Cancel(t.Context(), "job")
	require.NoError(t, err)
	assert.Equal(t, api.Stopping, report.Status)

	stop()
	report, err = r.Cancel(t.Context(), "job")
	require.NoError(t, err)
	assert.Equal(t, api.Cancelled, report.Status)
	assert.Contains(t, r.await("job.ended.apply.a").Result.Message, "salt-bridge is not running")
}

func TestAnEmptyLimitOrRunWidensNothing(t *testing.T) {
	r := newRig(t)
	r.lead()
	const plan = `{"targets": {"g": ["a"]}, "stages": [
		{"name": "one", "action": "event.wait", "targets": "g", "with": {"event": "go"}},
		{"name": "two", "action": "event.wait", "targets": "g", "with": {"event": "go"}}]}`
	assert.Contains(t, r.ask(api.SubjectRunStart, `{"limit": "", "plan": `+plan+`}`), "limit is empty")
	r.start("run", plan)
	assert.Contains(t, r.ask(api.SubjectRunRetry, `{"run": "run", "limit": " "}`), "limit is empty")
	r.await("run.try.one.a")
	r.publish("muster.event.custom.go.a", `{"run": ""}`)
	assert.Contains(t, r.await("run.note.one.a").Message, "run is empty")

	// The line that why prints ends this wait, and not the next one for the same event.
	why, err := r.Why(t.Context(), "run")
	require.NoError(t, err)
	r.publish("muster.event.custom.go.a", strings.Split(why.Causes[0].Command, "'")[1])
	r.await("run.try.two.a")
	r.publish("muster.event.custom.go.a", `{"ok": false}`)
	assert.Equal(t, api.Failed, r.verdict("run"))
}
