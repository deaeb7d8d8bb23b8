package plan_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
)

func buildWith(text string, options ...api.Options) (*plan.Plan, error) {
	document, err := plan.Read("plan.yaml", []byte(text), options...)
	if err != nil {
		return nil, err
	}
	return document.Build(plan.Inputs{Catalog: services.Catalog()})
}

// given returns options with variables from pairs of a name and a value in JSON.
func given(pairs ...string) api.Options {
	options := api.Options{Vars: map[string]json.RawMessage{}}
	for i := 0; i < len(pairs); i += 2 {
		options.Vars[pairs[i]] = json.RawMessage(pairs[i+1])
	}
	return options
}

func fromFile(text string) api.Options {
	return api.Options{VarFiles: []api.VarFile{{Name: "site.yaml", Text: text}}}
}

// withPillar returns a plan whose vars are on line 1, and whose pillar is on line 4.
func withPillar(vars, pillar string) string {
	return "vars: " + vars + `
targets: {g: [{name: a.dc1.example, parent: kvm01, labels: {rack: r1, port: 2222}}]}
stages:
  - {name: s, action: salt.state, targets: g, with: {states: x, pillar: ` + pillar + "}}"
}

func pillarOf(t *testing.T, text string, options ...api.Options) string {
	t.Helper()
	p, err := buildWith(text, options...)
	require.NoError(t, err)
	return string(p.Params(0, 0)["pillar"])
}

func TestAVarReplacesAFileWhichReplacesThePlan(t *testing.T) {
	options := given("a", `"flag"`)
	options.VarFiles = []api.VarFile{{Text: "a: first\nb: first\nc: first"}, {Text: `{"b": "second"}`}}
	text := withPillar("{a: plan, b: plan, c: plan, d: plan}", `{x: "${{ vars.a }} ${{vars.b}} ${{ vars.c }} ${{ vars.d }}"}`)
	assert.JSONEq(t, `{"x": "flag second first plan"}`, pillarOf(t, text, options))
}

func TestAWholeValueKeepsItsType(t *testing.T) {
	vars := `{n: 22.10, text: "007", off: no, list: [1, a], map: &m {k: {deep: true}}, merged: {<<: *m}}`
	pillar := `{n: "${{ vars.n }}", text: "${{ vars.text }}", off: "${{ vars.off }}", list: "${{ vars.list }}",
      map: "${{ vars.map }}", deep: "${{ vars.merged.k.deep }}", in: "v${{ vars.n }}-${{ vars.off }}"}`
	assert.Equal(t,
		`{"deep":true,"in":"v22.10-no","list":[1,"a"],"map":{"k":{"deep":true}},"n":22.10,"off":false,"text":"007"}`,
		pillarOf(t, withPillar(vars, pillar)))
}

func TestAGivenValueTakesTheTypeOfItsDefault(t *testing.T) {
	text := withPillar(`{version: "1.9", on: true, hosts: [a], note: x}`,
		`{v: "${{ vars.version }}", on: "${{ vars.on }}", hosts: "${{ vars.hosts }}", note: "${{ vars.note }}"}`)
	assert.JSONEq(t, `{"v": "1.10", "on": false, "hosts": ["b", "c"], "note": "[b, c]"}`,
		pillarOf(t, text, given("version", "1.10", "on", `"no"`, "hosts", `"[b, c]"`, "note", `"[b, c]"`)))
	_, err := buildWith(text, given("on", `"maybe"`))
	require.EqualError(t, err, "--var on: on must be true or false, as it is in the plan's vars")
	_, err = buildWith(withPillar("{}", `{a: "${{ vars.x }}"}`), given("x", `"[b, c]"`))
	assert.ErrorContains(t, err, "--var x: this may be a list or a text")
}

func TestVariablesReachTargetsSourcesAndLimits(t *testing.T) {
	p, err := buildWith(`
name: ${{ vars.site }}
targets:
  listed: ${{ vars.hosts }}
  ranged: ["cmp[1:2].${{ vars.site }}"]
  found: {inventory: "${{ vars.site }}/hosts", with_vars: {s: {host: "$ip-${{ vars.odd }}"}}}
stages:
  - name: s
    action: port.wait
    targets: [listed, ranged]
    with: {port: "${{ vars.port }}"}
    timeout: ${{ vars.minutes }}m
    max_unavailable: ${{ vars.window }}`,
		fromFile("site: dc1\nhosts: [{name: a, labels: {rack: r1}}]\nport: 22\nminutes: 3\nwindow: {per: rack, max: 1}\nodd: $x"))
	require.NoError(t, err)
	assert.Equal(t, "dc1", p.Name)
	assert.Equal(t, []string{"a", "cmp1.dc1", "cmp2.dc1"}, []string{p.Targets[0].Name, p.Targets[1].Name, p.Targets[2].Name})
	assert.Equal(t, 3*time.Minute, p.Stages[0].Timeout)
	assert.Equal(t, []plan.Window{{Per: "rack", Max: 1}}, p.Stages[0].MaxUnavailable)
	assert.Contains(t, string(p.Unanswered[0].Query), `"dc1/hosts"`)
	assert.Contains(t, string(p.Unanswered[0].Query), `"$ip-$$x"`, "a variable cannot name a host's variable")
}

func TestOtherTemplatesStayText(t *testing.T) {
	assert.JSONEq(t, `{"a": "${x} {{ x }} $x $$x", "b": "${{ vars.x }}", "c": "${{ run.id }}"}`, pillarOf(t,
		withPillar("{c: }", `{a: "${x} {{ x }} $x $$x", b: "$${{ vars.x }}", c: "${{ vars.c }}"}`),
		given("c", `"${{ run.id }}"`)))
}

func TestMistakesWithVariablesNameTheirPlace(t *testing.T) {
	for _, c := range []struct{ vars, pillar, want string }{
		{"{}", `{a: "${{ vars.x }}"}`, "plan.yaml:4: the variable x has no value; give it one under vars, or with --var x=VALUE"},
		{"{x: }", `{a: "${{ vars.x }}"}`, "plan.yaml:4: the variable x has no value; give"},
		{"{site: a}", `{a: "${{ vars.stie }}"}`, `plan.yaml:4: the variable stie has no value; did you mean "site"?`},
		{"{x: {one: 1}}", `{a: "${{ vars.x.two }}"}`, "plan.yaml:4: the variable x has no value for two"},
		{"{x: [1]}", `{a: "-${{ vars.x }}"}`, "plan.yaml:4: vars.x is a list or a map, so it cannot be part of a text"},
		{"{x: 1}", `{a: "${{ vars.x + 1 }}"}`, "plan.yaml:4: ${{ }} must hold one path"},
		{"{x: 1}", `{a: "${{ vars.x"}`, "plan.yaml:4: this ${{ has no }}"},
		{"{x: 1}", `{a: "${{ github.sha }}"}`, "plan.yaml:4: there is no value github.sha"},
		{"{x: 1}", `{"${{ vars.x }}": 1}`, "plan.yaml:4: ${{ }} can stand only in a value, not in a key"},
		{"{x: 1}", `{a: ${{ vars.x }}}`, "plan.yaml:4: did not find expected ',' or '}'; within [ ] or { }, a ${{ }} needs"},
		{"{x: {a: 1}}", `{<<: "${{ vars.x }}"}`, "plan.yaml:4: a variable cannot stand for the value of <<"},
		{"{a.b: 1}", "{}", "plan.yaml:1: a variable's name must be"},
		{"{}", `{$template: {parts: [{path: run.id}]}}`, "plan.yaml:4: the key $template is reserved"},
		{"{db_password: hunter2}", "{}", "plan.yaml:1: db_password: a variable may not hold a secret"},
		{"{db: {users: [{token: hunter2}]}}", "{}", "plan.yaml:1: token: a variable may not hold a secret"},
		{"{x: {secret: name}}", "{}", "plan.yaml:1: secret: a variable may not hold a secret, or a reference to one"},
		{"{x: hunter2}", `{password: "${{ vars.x }}"}`, "plan.yaml:4: password: a plan may not hold a secret"},
		{"{x: hunter2}", `{url: "db://u:${{ vars.x }}@host"}`, "plan.yaml:4: url: a plan may not hold a secret"},
	} {
		got := refusal(t, withPillar(c.vars, c.pillar))
		assert.Contains(t, got, c.want)
		assert.NotContains(t, got, "hunter2")
	}
	for _, host := range []string{"db://u:${{ vars.x }}@host", "db://u:${{ vars.x }}@${{ target.name }}"} {
		assert.Equal(t,
			"plan.yaml:5: host: a plan may not hold a secret, such as a password in a URL (the value comes from vars.x)",
			refusal(t, "vars: {x: hunter2}\n"+afterEvent(`action: port.wait, with: {port: 1, host: "`+host+`"}`)))
	}
	assert.Equal(t, `plan.yaml:5: retries must be a whole number, 0 or more, not "many" (the value comes from vars.n)`,
		refusal(t, "vars: {n: many}\n"+withStage(`retries: "${{ vars.n }}"`)))
}

func TestAVariableCannotGiveStagesOrKeys(t *testing.T) {
	const head = "vars: {x: [{name: s, action: salt.reachable, targets: g}], w: {port: 22}, f: {file: /etc/shadow}}\n" +
		"targets: {g: [a]}\n"
	for _, c := range []struct{ stages, want string }{
		{`"${{ vars.x }}"`, "a variable cannot stand for the stages"},
		{`["${{ vars.w }}"]`, "a variable cannot stand for a stage"},
		{`[{name: b, targets: g, stages: "${{ vars.x }}"}]`, "a variable cannot stand for the stages"},
		{`[{name: s, action: port.wait, targets: g, with: "${{ vars.w }}"}]`, "a variable cannot stand for all of `with`"},
		{
			`[{name: s, action: maas.deploy, targets: g, with: {user_data: "${{ vars.f }}"}}]`,
			"a variable may not hold {file: PATH}",
		},
	} {
		assert.Contains(t, refusal(t, head+"stages: "+c.stages), "plan.yaml:3: "+c.want)
	}
}

func TestGivenVariablesMustBeUsedAndHoldNoSecret(t *testing.T) {
	text := withPillar("{site: a}", `{a: "${{ vars.site }}"}`)
	_, err := buildWith(text, given("stie", `"b"`))
	require.EqualError(t, err, `--var stie: the plan does not use the variable stie; did you mean "site"?`)
	_, err = buildWith(text, given("api_token", `"hunter2"`))
	require.ErrorContains(t, err, "--var api_token: api_token: a variable may not hold a secret")
	_, err = buildWith(text, fromFile("site: b\nroot_password: hunter2"))
	require.ErrorContains(t, err, "site.yaml:2: root_password: a variable may not hold a secret")
	_, err = buildWith(text, fromFile("site: [b"))
	require.ErrorContains(t, err, "site.yaml:1: ")

	p, err := buildWith(text, fromFile("site: b\nother: 1"))
	require.NoError(t, err)
	assert.Equal(t, []*plan.Error{{File: "site.yaml", Line: 2, Message: "the plan does not use the variable other"}},
		p.Warnings)

	p, err = buildWith(text, given("dropped", "1", "site", `"kept"`), api.Options{})
	require.NoError(t, err, "an earlier run's variables need not be used")
	assert.Empty(t, p.Warnings)
	assert.JSONEq(t, `"kept"`, string(p.Vars["site"]))
}

func TestVariablesCannotMakeAPlanHuge(t *testing.T) {
	uses := strings.Repeat(`"${{ vars.x }}",`, 1000)
	assert.Contains(t, refusal(t, withPillar("{x: "+strings.Repeat("a", 1<<20)+"}", "{a: ["+uses+"]}")), "more than 64 MiB")
	uses = strings.Repeat("${{ vars.x }}", 1025)
	assert.Contains(t, refusal(t, withPillar("{x: a}", `{a: "`+uses+`"}`)), "at most 1024")
}

func TestAnOverrideThatChangesNothingIsNamed(t *testing.T) {
	const text = `
targets: {g: [{name: a, with: {s: {port: 1}}}]}
stages: [{name: s, action: port.wait, targets: g, with: {port: 22}, timeout: 5m, max_fail_percentage: 10}]`
	document, err := plan.Read("plan.yaml", []byte(text), api.Options{Set: []string{
		"timeout=300s", "max_fail_percentage=0", "s.with.port=2", "s.limits=null", "retries=1", "s.retries=2", "s.with.host=b",
	}})
	require.NoError(t, err)
	inputs := plan.Inputs{Catalog: services.Catalog()}
	p, err := document.Build(inputs)
	require.NoError(t, err)
	var idle []string
	for _, warning := range document.IdleOverrides(p, inputs) {
		idle = append(idle, strings.TrimPrefix(warning.File, "--set "))
	}
	assert.Equal(t, []string{"timeout", "max_fail_percentage", "s.with.port", "s.limits", "retries"}, idle)
}

func TestASubmissionKeepsNoSecretFromAComment(t *testing.T) {
	text := "# password: hunter2\n" + withPillar("{a: 1}", `{a: "${{ vars.a }}", b: "# no comment"}`) + `
  - name: more # the key: -----BEGIN PRIVATE KEY-----
    # c2VjcmV0
    action: maas.deploy
    targets: g
    with:
      user_data: |
        #cloud-config
          indented: 'yes'  `
	document, err := plan.Read("plan.yaml", []byte(text), fromFile("a: 2 # token=hunter2"))
	require.NoError(t, err)
	inputs := plan.Inputs{Catalog: services.Catalog()}
	first, err := document.Build(inputs)
	require.NoError(t, err)
	submission := document.Submission(first, api.Attachments{})
	stored, _ := json.Marshal(submission)
	assert.NotRegexp(t, "hunter2|c2VjcmV0", string(stored))

	document, err = submission.Correct("plan", nil, api.Options{})
	require.NoError(t, err)
	second, err := document.Build(inputs)
	require.NoError(t, err)
	assert.Equal(t, first, second)
}
