package salt_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/saltlab"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// ownValue stands for a value in the minion's own pillar. The tests write it into the states, so muster does not know it.
const ownValue = "hunter2Xk9"

// repeatingStates are mistakes for which Salt repeats a value in its error. VALUE stands for ownValue.
var repeatingStates = []struct{ name, sls, reason, message string }{
	{
		"attribute", "\na: {{ pillar['VALUE'] }}", "state_error",
		"Rendering SLS 'base:attribute' failed: a Jinja variable is undefined, line 2",
	},
	{"syntax", "{% VALUE %}", "state_error", "Rendering SLS 'base:syntax' failed: Jinja syntax error, line 1"},
	{"raises", "{{ salt.test.exception('VALUE') }}", "state_error", "Rendering SLS 'base:raises' failed: Jinja error"},
	{"yaml", "VALUE: test.nop\nVALUE: test.nop", "state_error", "'base:yaml' failed: the YAML is not valid"},
	{"includes", "include: [VALUE]", "state_error", "an included SLS was not found"},
	{"shape", "a: {test.nop: VALUE}\n# VALUE\nVALUE: 1", "state_error", "a state is not a dictionary"},
	{
		"template", `a: {file.managed: [name: {{ grains.scratch }}/a, template: jinja, source: "salt://attribute.sls"]}`,
		"state_failed", "a (file.managed): Unable to manage file: a Jinja variable is undefined, line 2",
	},
	{"runas", "a: {cmd.run: [name: id, runas: VALUE]}", "state_failed", "a (cmd.run): a user or group is not available"},
	{
		"source", `a: {file.managed: [name: {{ grains.scratch }}/a, source: "salt://VALUE"]}`,
		"state_failed", "a (file.managed): Unable to manage file: the source file was not found",
	},
	{"comment", "a: {test.fail_without_changes: [comment: VALUE]}", "state_failed", "a (test.fail_without_changes) (job "},
}

// verboseState prints 2 MB, which is more than Salt's max_event_size.
const verboseState = `
verbose:
  cmd.run:
    - name: echo brief; yes many words | head -c 2000000 >&2; exit 3
    - output_loglevel: quiet
`

const twicePlan = `
targets: {all: [web01]}
stages: [{name: twice, action: salt.state, targets: all, retries: 1, retry_delay: 1ms, with: {states: twice}}]
`

const twiceState = `
config: {file.managed: [name: {{ grains.scratch }}/config, contents: new]}
broken: test.fail_without_changes
`

func TestWhatSaltSaysGoesToTheTextAndNotToTheMessage(t *testing.T) {
	t.Parallel()
	master := saltlab.Start(t)
	for _, c := range repeatingStates {
		master.WriteState(c.name, strings.ReplaceAll(c.sls, "VALUE", ownValue)+"\n")
	}
	master.WriteState("verbose", verboseState)
	master.WriteState("twice", twiceState)
	master.StartMinion("web01")
	b := startBridge(t, master)
	succeeded(t, b.Do(try(saltspec.Registered, "web01", map[string]any{"accept": true})), "")

	for _, c := range repeatingStates {
		t.Run(c.name, func(t *testing.T) {
			opened := b.Open(apply("web01", c.name))
			assert.NotContains(t, failed(t, opened.Result(), c.reason, c.message).Message, ownValue)
			assert.Contains(t, opened.Text(), ownValue)
		})
	}
	t.Run("output that Salt has dropped is explained", func(t *testing.T) {
		opened := b.Open(apply("web01", "verbose"))
		failed(t, opened.Result(), "state_failed", "verbose (cmd.run): exit code 3")
		assert.Regexp(t, "stdout: brief\nstderr: .*larger than max_event_size", opened.Text())
		assert.True(t, master.JobCacheContains("VALUE_TRIMMED"))
		assert.False(t, master.JobCacheContains("many words\nmany words"), "the bridge could read the output from there")
	})
	t.Run("a second try does not repeat the text of the first", func(t *testing.T) {
		b.stop()
		sh := shell(t, master.URL, master.Password)
		report, _ := sh.Report("run", sh.File(twicePlan), "--id", "job")
		failed(t, musterlab.Rows(report)["twice web01"].Result, "state_failed", "broken")
		logs := sh.Run("muster", "logs", "job", "web01").Out
		assert.Equal(t, 1, strings.Count(logs, "[changed] config"), logs)
		assert.Equal(t, 2, strings.Count(logs, "[failed] broken"), logs)
	})
}
