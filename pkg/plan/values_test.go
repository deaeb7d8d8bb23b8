package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
)

// afterEvent returns a plan in which a stage, on line 4, follows one that can give any output.
func afterEvent(keys string) string {
	return `targets: {g: [{name: a.dc1.example, parent: kvm01, labels: {rack: r1, port: 2222, gpu: "no"}}], other: [b]}
stages:
  - {name: first, action: event.wait, targets: g, with: {event: e}}
  - {name: second, targets: g, ` + keys + "}"
}

// fill returns the last stage's parameters as its worker gets them, if every value from the run is the given one.
func fill(p *plan.Plan, value any) (action.Params, error) {
	s, t := &p.Stages[len(p.Stages)-1], &p.Targets[0]
	values, err := t.Values(s, func(string) (any, error) { return value, nil })
	if err != nil {
		return nil, err
	}
	return plan.Fill(action.Merge(s.With, t.With[s.Name]), values)
}

func TestATargetsValuesAreKnownBeforeTheRun(t *testing.T) {
	assert.JSONEq(t, `{"a": "a.dc1.example a kvm01 r1", "key": {"secret": "keys/a"}}`, string(parse(t, afterEvent(
		`action: salt.state, with: {states: x, broadcast_secrets: true, pillar: {key: {secret: "keys/${{ target.short_name }}"},
      a: "${{ target.name }} ${{ target.short_name }} ${{ target.parent }} ${{ target.labels.rack }}"}}`)).
		Params(1, 0)["pillar"]))

	p := parse(t, afterEvent(`action: port.wait, with: {port: "${{ target.labels.port }}", host: "${{ target.address }}"}`))
	assert.Equal(t, action.Params{"port": []byte("2222")}, p.Params(1, 0), "the run may yet learn an address")
}

func TestAnOutputIsReadAsTheParameterNeedsIt(t *testing.T) {
	const out = `"${{ stages.first.outputs.x }}"`
	for _, c := range []struct {
		keys, key string
		value     any
		want      string
	}{
		{"port.wait, with: {port: " + out + "}", "port", "22", `22`},
		{"port.wait, with: {port: 1, host: " + out + "}", "host", 1e6, `"1000000"`},
		{"port.wait, with: {port: 1, sleep: " + out + "}", "sleep", 5.0, `"5"`},
		{"salt.state, with: {states: x, resend: " + out + "}", "resend", "yes", `true`},
		{"salt.state, with: {states: " + out + "}", "states", "a", `["a"]`},
		{"salt.state, with: {states: " + out + "}", "states", []any{"a", 1.0}, `["a","1"]`},
		{"salt.state, with: {states: x, pillar: " + out + "}", "pillar", map[string]any{"a": true}, `{"a":true}`},
		{"port.wait, with: {port: " + out + "}", "port", "ssh", `port: stages.first.outputs.x must be a number, not "ssh"`},
		{
			"port.wait, with: {port: 1, host: " + out + "}", "host", []any{},
			"host: stages.first.outputs.x must be a single value here, not a list or a map",
		},
	} {
		params, err := fill(parse(t, afterEvent("action: "+c.keys)), c.value)
		if err != nil {
			assert.EqualError(t, err, c.want)
		} else {
			assert.Equal(t, c.want, string(params[c.key]))
		}
	}
}

func TestAValueInAURLIsEscaped(t *testing.T) {
	for _, c := range []struct{ text, value, want string }{
		{"https://h/a/X/b", "c/d e?f#", "https://h/a/c%2Fd%20e%3Ff%23/b"},
		{"HTTP://h/?q=X&r=1", "a&b=c d", "HTTP://h/?q=a%26b%3Dc+d&r=1"},
		{"http://X:8080/", "2001:db8::1", "http://[2001:db8::1]:8080/"},
		{"http://X/", "web01:81", "http://web01:81/"},
		{"X/noble.img", "https://mirror/ubuntu", "https://mirror/ubuntu/noble.img"},
		{"salt://X", "a/b c", "salt://a/b c"},
		{"http://X.dc1.example/", "elsewhere/", ""},
		{"http://hX/", "@elsewhere", ""},
		{"http://h/X/b", "..", ""},
	} {
		for _, path := range []string{"vars.x", "stages.first.outputs.x"} {
			text := afterEvent(`action: salt.state, with: {states: x, pillar: {u: "` + strings.Replace(c.text, "X",
				"${{ "+path+" }}", 1) + `"}}`)
			p, err := buildWith(fmt.Sprintf("vars: {x: %q}\n%s", c.value, text))
			var params action.Params
			if err == nil {
				params, err = fill(p, c.value)
			}
			if c.want == "" {
				assert.ErrorContains(t, err, "URL's", c.text)
			} else if assert.NoError(t, err) {
				assert.JSONEq(t, fmt.Sprintf(`{"u": %q}`, c.want), string(params["pillar"]))
			}
		}
	}
}

func TestAScriptTakesOnlyPlainWords(t *testing.T) {
	p := parse(t, afterEvent(`action: maas.deploy, with: {user_data: "#cloud-config\nfqdn: ${{ stages.first.outputs.x }}"}`))
	params, err := fill(p, "a.dc1.example")
	require.NoError(t, err)
	assert.JSONEq(t, `"#cloud-config\nfqdn: a.dc1.example"`, string(params["user_data"]))
	for _, value := range []string{"a\nruncmd: [x]", "$(x)", "a b", "a:", `"`, ""} {
		_, err = fill(p, value)
		require.ErrorContains(t, err, "must be one word")
		assert.Contains(t, refusal(t, fmt.Sprintf("vars: {x: %q}\n", value)+afterEvent(
			`action: vm.present, with: {memory: 1GiB, cloud_init: {user_data: "#!/bin/sh\necho ${{ vars.x }}"}}`)),
			"plan.yaml:5: user_data: vars.x must be one word")
	}
}

func TestAPathThatCannotExistIsRefusedWithItsLine(t *testing.T) {
	host := func(path string) string { return `action: port.wait, with: {port: 22, host: "${{ ` + path + ` }}"}` }
	for _, c := range []struct{ keys, want string }{
		{host("target.nmae"), `there is no value target.nmae; did you mean "target.name"?`},
		{host("target.labels.row"), "stage second, for a.dc1.example: host: the target has no label row"},
		{host("target.failed"), "target.failed has a value only in a block's `always` stages"},
		{host("stages.frist.changed"), `stages.frist.changed: no stage is named "frist"; did you mean "first"?`},
		{host("stages.second.changed"), "stages.second.changed: stage second does not end before stage second begins"},
		{host("stages.first.changed") + ", after: []", "stages.first.changed: stage first does not end before"},
		{host("stages.first.outputs"), "there is no value stages.first.outputs"},
		{`action: salt.reachable, timeout: "${{ target.name }}"`, "timeout cannot use target.name. Only variables can"},
		{
			`action: salt.reachable, when: "${{ target.name }}"`,
			"stage second, for a.dc1.example: when: target.name must be true or",
		},
		{`action: salt.reachable, when: "not ${{ run.id }}"`, "when must be true, false, or one ${{ }}"},
		{`action: salt.reachable, unless: `, "unless is empty"},
		{
			`action: event.wait, with: {event: "${{ run.id }}"}`,
			"stage second, for a.dc1.example: event: event.wait listens from",
		},
		{`action: vm.present, with: {memory: 1GiB, disks: "${{ run.id }}"}`, "disks has keys of its own"},
		{`action: maas.deploy, with: {user_data: {file: "${{ target.name }}"}}`, "a file is read before the run"},
		{`action: maas.deploy, with: {user_data: {secret: "${{ target.address }}"}}`, "the name after secret: may use"},
		{`action: port.wait, with: {port: 0, host: "${{ stages.first.outputs.x }}"}`, "stage second, for a.dc1.example: port:"},
		{
			`action: salt.state, with: {states: x, pillar: {a: "${{ run.id }}", b: {secret: s}}}`,
			"stage second, for a.dc1.example: pillar: Salt would send this secret",
		},
	} {
		assert.Contains(t, refusal(t, afterEvent(c.keys)), "plan.yaml:4: "+c.want)
	}
	third := afterEvent("action: vm.present, with: {memory: 1GiB}") + "\n  - {name: third, "
	assert.Contains(t, refusal(t, third+"targets: g, "+host("stages.second.outputs.fingerprnt")+"}"),
		`plan.yaml:5: stages.second.outputs.fingerprnt: vm.present has no output "fingerprnt"; did you mean "fingerprint"?`)
	assert.Contains(t, refusal(t, third+`targets: other, action: salt.reachable, when: "${{ stages.first.changed }}"}`),
		"plan.yaml:5: stage third, for b: when: the target is not in stage first")
}

func TestALabelCannotLeadOutOfTheSecretsDirectory(t *testing.T) {
	assert.Contains(t, refusal(t, `targets: {g: [{name: a, labels: {key: ../../etc/shadow}}]}
stages: [{name: s, action: maas.deploy, targets: g, with: {user_data: {secret: "keys/${{ target.labels.key }}"}}}]`),
		"plan.yaml:2: stage s, for a: user_data: secret must name a file within")
}

func TestAConditionThatIsKnownBeforeTheRunLeavesTargetsOutAtOnce(t *testing.T) {
	for keys, leftOut := range map[string]bool{
		`when: false`: true, `unless: yes`: true, `when: true, unless: false`: false,
		`when: "${{ target.labels.gpu }}"`: true, `unless: "${{ target.labels.gpu }}"`: false,
		`when: "${{ stages.first.changed }}", unless: true`: true, `when: "${{ stages.first.changed }}"`: false,
	} {
		p := parse(t, afterEvent("action: salt.reachable, "+keys))
		assert.Equal(t, leftOut, len(p.Stages[1].NotNeeded) == 1, keys)
		assert.Equal(t, leftOut, len(p.Workers(nil)) == 0, "a stage that nobody needs takes no worker: %s", keys)
	}
}

func TestACanaryThatMayNotBeNeededGetsAWarning(t *testing.T) {
	p := parse(t, afterEvent(`action: salt.refresh, serial: [1, 0], when: "${{ stages.first.changed }}"`))
	require.Len(t, p.Warnings, 1)
	assert.Contains(t, p.Warnings[0].Message, "the first batch may have no target that does the work")
}

func TestTargetsCanBeSharedWithAPlanThatLacksTheirStages(t *testing.T) {
	teardown := func(with, more string) string {
		return "targets: {g: [{name: a, parent: p, with: " + with + `}]}
stages:
  - {name: vm, action: vm.absent, targets: g}
  - {name: undeploy, action: maas.release, targets: g}
  - {name: clean, action: salt.state, targets: g, with: {states: x}}
` + more
	}
	const shared = `{vms: {cpu: 8, cloud_init: {user_data: {file: none}}},
  deploy: {user_data: {model: "a:b"}}, ssh: {port: 1}}`
	p := parse(t, teardown(shared, ""))
	assert.Empty(t, p.Targets[0].With)
	assert.False(t, p.UsesFiles || p.UsesModel)
	assert.Len(t, p.Warnings, 3)
	assert.Empty(t, parse(t, teardown(shared, "other_stages: [vms, deploy, ssh]")).Warnings)
	assert.Empty(t, parse(t, teardown("{setup: {states: y}}", "other_stages: setup")).Warnings)

	for with, meant := range map[string]string{
		"{mv: {keep_volumes: true}}": "vm", "{undelpoy: {earse: true}}": "undeploy", "{setup: {states: y}}": "clean",
		"{claen: }": "clean",
	} {
		assert.Regexp(t, `^plan.yaml:1: no stage is named "\w+"; did you mean "`+meant+`"`, refusal(t, teardown(with, "")))
	}
	assert.Contains(t, refusal(t, teardown(shared, "other_stages: [vms, deploy]")), `"ssh", and other_stages does not list it`)
	assert.Contains(t, refusal(t, teardown("{enlist: {power_parameters: {power_pass: x}}}", "")), "may not hold a secret")
}

func TestAProgramTakesNoValueAndItsEnvStaysText(t *testing.T) {
	parse := func(with string) (*plan.Plan, error) {
		text := afterEvent("action: ssh.run, with: {"+with+"}") + "\nvars: {v: 1.10}"
		return plan.Parse(services.Catalog(), "plan.yaml", []byte(text))
	}
	for _, script := range []string{"echo ${{ target.name }}", "echo ${{ vars.v }}", "${{ vars.v }}"} {
		_, err := parse(fmt.Sprintf("script: %q", script))
		assert.ErrorContains(t, err, "plan.yaml:4: script takes no ${{ }}")
	}
	p, err := parse(`script: "echo $${{ x }}", env: {A: 1.10, B: yes, C: 010, D: "${{ vars.v }}"}`)
	require.NoError(t, err)
	assert.JSONEq(t, `"echo ${{ x }}"`, string(p.Params(1, 0)["script"]))
	assert.JSONEq(t, `{"A": "1.10", "B": "yes", "C": "010", "D": "1.10"}`, string(p.Params(1, 0)["env"]))
}

func TestAStageIsReadOnlyOnlyIfThatIsCertainForEveryTarget(t *testing.T) {
	for text, want := range map[string]bool{
		"true": true, "false": false, `"${{ stages.first.outputs.x }}"`: false, `"${{ target.labels.gpu }}"`: false,
	} {
		stage := "action: ssh.run, with: {command: [id], read_only: " + text + "}"
		p, err := plan.Parse(services.Catalog(), "plan.yaml", []byte(afterEvent(stage)))
		require.NoError(t, err)
		assert.Equal(t, want, p.Stages[1].ReadOnly, text)
	}
}
