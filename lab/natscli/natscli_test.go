// Package natscli_test drives muster with nothing but the real nats CLI.
package natscli_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const plan = `name: "a \\ plan"` + "\r\n" + `targets: {metal: [cmp1.dc1, cmp2.dc1]}	# {{ not a template }}
stages: [{name: burn-in, action: event.wait, targets: metal, with: {event: tested}}]
`

type operator struct {
	*musterlab.Shell
	t *testing.T
}

func newOperator(t *testing.T) (*operator, *labtest.Process) {
	t.Parallel()
	tools := filepath.Dir(labtest.Program(t, "nats"))
	o := &operator{musterlab.NewShell(t, "NATS_URL="+musterlab.StartNATS(t, 1).URL, "PATH="+tools+":/usr/bin:/bin"), t}
	coordinator := o.Start("muster-coordinator")
	o.next("muster.log.>")
	return o, coordinator
}

func (o *operator) nats(args ...string) string {
	o.t.Helper()
	ended := o.Run("nats", append(args, "--timeout", "1m")...)
	require.Zero(o.t, ended.Code, ended.Err)
	return strings.TrimSpace(ended.Out)
}

// ask sends a request, and retries until a coordinator answers.
func (o *operator) ask(verb, body string) string {
	o.t.Helper()
	for range 600 {
		if answer := o.nats("request", "--raw", "--no-templates", "muster.api.run."+verb, body); answer != "" {
			return answer
		}
	}
	require.FailNow(o.t, "no coordinator answers")
	return ""
}

func (o *operator) publish(subject, body string) {
	o.nats("pub", "-J", "--no-templates", subject, body)
}

// next returns the first stored message on a subject. It waits for the stream to exist, and for the message to arrive.
func (o *operator) next(subject string) string {
	o.t.Helper()
	for range 600 {
		if ended := o.Run("nats", "sub", "--all", "--raw", "--count", "1", "--wait", "1m", subject); ended.Out != "" {
			return ended.Out
		}
	}
	require.FailNow(o.t, "nothing on "+subject)
	return ""
}

// fits validates a message against the named definition in the published JSON schema.
func (o *operator) fits(name, message string) {
	o.t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(labtest.Root() + "/schemas/messages.schema.json#/$defs/" + name)
	require.NoError(o.t, err)
	var value any
	require.NoError(o.t, json.Unmarshal([]byte(message), &value))
	assert.NoError(o.t, schema.Validate(value))
}

func start(id string) string {
	text, _ := json.Marshal(plan)
	return fmt.Sprintf(`{"id": %q, "plan": %s}`, id, text)
}

func TestStartFollowAnswerRetryAndCancel(t *testing.T) {
	o, coordinator := newOperator(t)
	assert.JSONEq(t, `{"run": "asked"}`, o.ask("start", start("asked")))
	assert.Contains(t, o.nats("micro", "info", "coordinator"), "muster.api.run.why")
	o.publish("muster.event.custom.tested.cmp2.dc1", `{"ok": false, "message": "bad DIMM"}`)
	record := o.next("muster.run.asked.ended.>")
	assert.Contains(t, record, "bad DIMM")
	o.fits("Record", record)
	why := o.ask("why", `{"run": "asked"}`)
	assert.Contains(t, why, "muster retry asked --limit cmp2.dc1")
	o.fits("Why", why)

	assert.JSONEq(t, `{"run": "asked"}`, o.ask("retry", `{"run": "asked"}`))
	o.publish("muster.event.custom.tested.cmp1.dc1", "{}")
	o.publish("muster.event.custom.tested.cmp2.dc1", "{}")
	assert.Equal(t, "succeeded", o.ask("wait", `{"run": "asked", "format": "text"}`))
	o.fits("Report", o.ask("get", `{"run": "asked"}`))
	o.fits("TargetsPage", o.ask("targets", `{"run": "asked"}`))
	o.fits("RunList", o.ask("list", `{}`))

	o.publish("muster.cmd.run.start", start("published"))
	o.next("muster.run.published.started")
	coordinator.Signal(syscall.SIGTERM)
	coordinator.Wait()
	o.publish("muster.cmd.run.cancel", `{"run": "published"}`)
	o.publish("muster.cmd.run.start", start("meanwhile"))
	o.publish("muster.cmd.run.retry", `{"run": "nobody"}`)
	o.publish("muster.event.custom.tested.cmp1.dc1", `{"run": "meanwhile"}`)
	o.publish("muster.event.custom.tested.cmp2.dc1", `{"run": "meanwhile", "ok": false}`)
	o.Start("muster-coordinator")
	assert.Contains(t, o.next("muster.run.meanwhile.finished"), `"status":"degraded"`)
	assert.Contains(t, o.next("muster.run.published.finished"), `"status":"cancelled"`)
	refusal := o.next("muster.event.command.refused.run.retry")
	assert.Contains(t, refusal, "not_found")
	o.fits("Event", refusal)
}

func TestTheLineThatWhyPrintsEndsOneRunsWaitOrFails(t *testing.T) {
	o, _ := newOperator(t)
	for _, id := range []string{"meant", "other"} {
		o.ask("start", start(id))
		o.next("muster.run." + id + ".try.burn-in.cmp2.dc1")
	}
	var why api.Why
	require.NoError(t, json.Unmarshal([]byte(o.ask("why", `{"run": "meant"}`)), &why))
	paste := func() error {
		cmd := exec.Command("sh", "-c", why.Causes[0].Command)
		cmd.Env = o.Env
		return cmd.Run()
	}
	require.NoError(t, paste())
	assert.Contains(t, o.next("muster.run.meant.ended.>"), "succeeded")
	assert.Contains(t, o.ask("get", `{"run": "other"}`), `"succeeded":0`)

	o.Shell = o.With("NATS_URL=" + musterlab.StartNATS(t, 1).URL) // a server that cannot store the event
	assert.Error(t, paste())
}

func TestTheScriptsExitStatusIsTheVerdict(t *testing.T) {
	o, _ := newOperator(t)
	script := func(id, text string) *labtest.Process {
		path := filepath.Join(t.TempDir(), "site.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		cmd := exec.Command("sh", filepath.Join(labtest.Root(), "examples/ci/run-with-nats.sh"), id, path)
		cmd.Env = o.Env
		return labtest.Start(t, cmd)
	}
	for id, c := range map[string]struct {
		code int
		ok   [2]bool
	}{"succeeded": {0, [2]bool{true, true}}, "degraded": {3, [2]bool{true, false}}, "failed": {1, [2]bool{}}} {
		job := script(id, plan)
		o.next("muster.run." + id + ".started")
		for i, ok := range c.ok {
			o.publish(fmt.Sprintf("muster.event.custom.tested.cmp%d.dc1", i+1), fmt.Sprintf(`{"ok": %t}`, ok))
		}
		assert.Equal(t, c.code, job.Wait(), job.Output())
		assert.Contains(t, job.Output(), "run "+id+": "+id)
		assert.NotContains(t, job.Output(), "Nothing was run")
		again := script(id, plan)
		assert.Equal(t, c.code, again.Wait())
		assert.Regexp(t, "Nothing was run. Run "+id+" ended .* ago", again.Output())
	}
	job := script("cancelled", plan)
	o.next("muster.run.cancelled.started")
	o.ask("cancel", `{"run": "cancelled"}`)
	assert.Equal(t, 1, job.Wait())
	assert.Equal(t, 2, script("refused", plan+"nam: x").Wait())
}
