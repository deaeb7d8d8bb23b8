package plan_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
)

func parse(t *testing.T, text string, overrides ...string) *plan.Plan {
	t.Helper()
	p, err := plan.Parse(services.Catalog(), "plan.yaml", []byte(text), overrides...)
	require.NoError(t, err)
	return p
}

func refusal(t *testing.T, text string, overrides ...string) string {
	t.Helper()
	p, err := plan.Parse(services.Catalog(), "plan.yaml", []byte(text), overrides...)
	require.Error(t, err)
	require.Nil(t, p)
	return err.Error()
}

// withTargets returns a plan whose group g, on line 2, has these entries.
func withTargets(entries string) string {
	return "targets:\n  g: [" + entries + "]\nstages: [{name: s, action: port.wait, targets: g, with: {port: 22}}]"
}

// withStage returns a plan with keys added to its second stage, which is on line 4.
func withStage(keys string) string {
	return `targets: {cmp: [{name: "cmp[01:04]", labels: {rack: r1}}], db: [db1]}
stages:
  - {name: first, action: salt.reachable, targets: db}
  - {name: second, action: salt.refresh, targets: cmp, ` + keys + "}"
}

// withAction returns a plan with one stage, which has the named action. Its parameters start on line 6.
func withAction(name, with string) string {
	return "targets: {g: [{name: a, parent: p}]}\nstages:\n- name: s\n  targets: g\n  action: " + name + "\n  with: " + with
}

func names(p *plan.Plan, targets []int) string {
	var list []string
	for _, i := range targets {
		list = append(list, p.Targets[i].Name)
	}
	return strings.Join(list, " ")
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return string(data)
}

const everyKey = `name: dc1
max_fail_percentage: 10
max_lost_percentage: 12.50%
targets:
  metal: [{name: kvm01, address: 192.0.2.1, labels: {rack: 007}}, kvm02]
  guests: [{name: ctl01, parent: kvm01, labels: {role: ctl}, with: {ssh: {port: 2222}}}]
stages:
  - {name: deployed, action: maas.wait, targets: metal, with: {status: Deployed}}
  - name: ssh
    action: port.wait
    targets: [guests, metal, guests]
    via: east
    with: {port: 22}
    after: [deployed, deployed]
    timeout: 900
    try_timeout: 1m 30s
    retry_delay: 0.5
    retries: 3
    max_fail_percentage: 0
    limits:
      - {per: rack, max_failures: 0}
      - {where: {role: ctl}, min_succeeded: 1}
      - {count: parent, max_fail_percentage: 20}
    barrier: yes
    serial: [1, 50%, 0]
    concurrency: [5, {per: parent, max: 2}]
    ignore: kvm02
    ignore_errors: true
  - {name: ping, action: salt.reachable, targets: guests}
  - {name: sign, action: event.wait, targets: metal, with: {event: ok}, after: []}
`

func TestEveryKey(t *testing.T) {
	p := parse(t, everyKey)
	raw := func(key, value string) action.Params { return action.Params{key: json.RawMessage(value)} }
	want := plan.Plan{
		Name: "dc1", MaxLost: "12.5", Groups: map[string][]int{"metal": {0, 1}, "guests": {2}},
		Targets: []plan.Target{
			{Name: "kvm01", Address: "192.0.2.1", Labels: map[string]string{"rack": "007"}},
			{Name: "kvm02"},
			{
				Name: "ctl01", Parent: "kvm01", Labels: map[string]string{"role": "ctl"},
				With: map[string]action.Params{"ssh": raw("port", "2222")},
			},
		},
		Stages: []plan.Stage{{
			Name: "deployed", Action: "maas.wait", With: raw("status", `["Deployed"]`), Targets: []int{0, 1},
			Timeout: 30 * time.Minute, MaxFail: "10",
		}, {
			Name: "ssh", Action: "port.wait", Via: "east", With: raw("port", "22"), After: []int{0},
			Targets: []int{2, 0, 1}, Ignored: []int{1}, MaxFail: "0", IgnoreErrors: true, Barrier: true,
			Timeout: 15 * time.Minute, TryTimeout: 90 * time.Second, RetryDelay: time.Second / 2, Retries: 3,
			Limits: []plan.Limit{
				{Per: "rack", MaxFailures: new(0)},
				{Where: map[string]string{"role": "ctl"}, MinSucceeded: 1},
				{CountParents: true, MaxFail: "20"},
			},
			Serial:      []plan.Batch{{Count: 1}, {Percent: "50"}, {}},
			Concurrency: []plan.Window{{Max: 5}, {Per: "parent", Max: 2}},
		}, {
			Name: "ping", Action: "salt.reachable", After: []int{1}, Targets: []int{2}, Timeout: 10 * time.Minute, MaxFail: "10",
		}, {
			Name: "sign", Action: "event.wait", With: raw("event", `"ok"`), Targets: []int{0, 1}, Timeout: time.Hour, MaxFail: "10",
		}},
	}
	want.Actions = map[string]action.Traits{}
	for _, stage := range want.Stages {
		a, _ := services.Catalog().Action(stage.Action)
		want.Actions[a.Name] = a.Traits
	}
	assert.JSONEq(t, asJSON(t, want), asJSON(t, p))
	assert.Equal(t, p, parse(t, "\uFEFF---\r\n"+strings.ReplaceAll(everyKey, "\n", "\r\n\r\n")), "as Windows saves it")
	assert.Equal(t, plan.Percent("100"), parse(t, withTargets("a")).Stages[0].MaxFail)
}

func TestRanges(t *testing.T) {
	for entries, want := range map[string]string{
		`"cmp[08:11].dc1"`: "cmp08.dc1 cmp09.dc1 cmp10.dc1 cmp11.dc1",
		`"n[9:10]"`:        "n9 n10",
		`"n[1:6:2]"`:       "n1 n3 n5",
		`"r[a:b]-[0:1]"`:   "ra-0 ra-1 rb-0 rb-1",
		`n2, "n[1:3]", n1`: "n2 n1 n3",
		`007, 1.10, no`:    "007 1.10 no",
	} {
		p := parse(t, withTargets(entries))
		assert.Equal(t, want, names(p, p.Groups["g"]), entries)
	}
}

func TestDefinitionsAddUp(t *testing.T) {
	p := parse(t, withTargets(`{name: "n[1:2]", labels: {rack: r1}},
    {name: n2, address: h2, labels: {rack: r1, role: db}}, n2`))
	assert.Equal(t, []plan.Target{
		{Name: "n1", Labels: map[string]string{"rack": "r1"}},
		{Name: "n2", Address: "h2", Labels: map[string]string{"rack": "r1", "role": "db"}},
	}, p.Targets)
}

func TestIgnore(t *testing.T) {
	for ignore, want := range map[string]string{
		`[cmp01, db]`:  "cmp01",
		`cmp`:          "cmp01 cmp02 cmp03 cmp04",
		`"cmp[01:02]"`: "cmp01 cmp02", // a range of names, not positions in the group cmp
		`["*4", "x*"]`: "cmp04",
		`"~.*0[23]"`:   "cmp02 cmp03",
	} {
		p := parse(t, withStage("ignore: "+ignore))
		assert.Equal(t, want, names(p, p.Stages[1].Ignored), ignore)
	}
}

const anchored = `targets: {a: &hosts [x, y], b: *hosts}
stages:
  - &base {name: one, action: port.wait, targets: a, retries: 2, with: &with {port: 22, host: h}}
  - {name: two, <<: [{retries: 5}, *base], targets: b, with: {<<: *with, port: 80}}
  - {<<: *base, name: three}
`

func TestAnchorsAndMerges(t *testing.T) {
	two := parse(t, anchored).Stages[1]
	assert.Equal(t, "two", two.Name, "a map's own key wins")
	assert.Equal(t, 5, two.Retries, "and then the first that is merged")
	assert.Equal(t, []int{0, 1}, two.Targets)
	assert.JSONEq(t, `{"port": 80, "host": "h"}`, asJSON(t, two.With))
}

func TestJSON(t *testing.T) {
	const text = "\uFEFF\t{\n\t\"name\"\n\t: \"a\\/b \\ud83d\\ude00\", \"max_lost_percentage\": 1.25e1,\n" +
		"\t\"targets\": {\"g\": [\"n[1:2]\"]},\n\t\"stages\": [\n" +
		"\t\t{\"name\": \"s\", \"action\": \"salt.state\", \"targets\": \"g\", \"retries\": 2.0, \"via\": null,\n" +
		"\t\t\"with\": {\"states\": \"ntp\", \"pillar\": {\"<<\": [\"no\", false, 7, \"7\", null]}}}\n\t]\n}"
	p := parse(t, text)
	assert.Equal(t, "a/b 😀", p.Name)
	assert.Equal(t, plan.Percent("12.5"), p.MaxLost)
	assert.Equal(t, 2, p.Stages[0].Retries)
	assert.JSONEq(t, `{"states": ["ntp"], "pillar": {"<<": ["no", false, 7, "7", null]}}`, asJSON(t, p.Stages[0].With))
	assert.Contains(t, refusal(t, strings.Replace(text, "pillar", "pilar", 1)), `plan.yaml:7: unknown key "pilar"`)
}

func TestFreeFormValuesAreReadAsSaltReadsThem(t *testing.T) {
	p := parse(t, withAction("salt.state", `{states: a, pillar: {v: [no, On, True, "no", !!str yes, n, 1.5, 0644, ~]}}`))
	assert.JSONEq(t, `{"v": [false, true, true, "no", "yes", "n", 1.5, "0644", null]}`, string(p.Stages[0].With["pillar"]))
}

func TestOverrides(t *testing.T) {
	p := parse(t, anchored,
		"timeout=1m", "two.timeout=90", "one.with.port=8080", "three.retries=null", "max_fail_percentage=25%")
	var got []any
	for _, s := range p.Stages {
		got = append(got, []any{s.Timeout.Seconds(), s.With["port"], s.Retries, s.MaxFail})
	}
	assert.JSONEq(t, `[[60, 8080, 2, "25"], [90, 80, 5, "25"], [60, 22, 0, "25"]]`, asJSON(t, got), "three shares one's map")

	for override, want := range map[string]string{
		"timeout":         "--set timeout: write [STAGE.]KEY=VALUE",
		"timeout=":        "--set timeout: write [STAGE.]KEY=VALUE",
		"timeout=soon":    "--set timeout: timeout must be a duration",
		"timout=1m":       `--set timout: unknown key; did you mean "timeout"?`,
		"tow.retries=1":   `--set tow.retries: no stage is named "tow"; did you mean "two"?`,
		"one.retrys=1":    `--set one.retrys: unknown key "retrys" in a stage; did you mean "retries"?`,
		"one.with.port=0": "--set one.with.port: stage one, for x: port: needs a number",
		"one.via.x=1":     "--set one.via.x: via must be a single value",
		"ignore=&a [*a]":  "--set ignore: nested more than",
	} {
		assert.Contains(t, refusal(t, anchored, override), want)
	}
}
