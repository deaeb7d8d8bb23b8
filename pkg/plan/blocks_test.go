package plan_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

const rollout = `max_fail_percentage: 10
targets:
  web: [{name: "web[1:3]", labels: {rack: r1}}, {name: web4, labels: {rack: r2}, with: {healthy: {port: 8443}}}]
stages:
  - {name: ping, action: salt.reachable, targets: web}
  - name: roll
    targets: web
    ignore: web3
    serial: [1, "100%"]
    soak: 10m
    concurrency: 50%
    max_unavailable: [2, 12.5%, {per: rack, max: 1}]
    always:
      - {name: unsilence, action: salt.refresh, ignore_errors: true}
    rollback:
      - {name: downgrade, action: salt.refresh}
    stages:
      - {name: upgrade, action: salt.state, with: {states: a}, via: east, retries: 2, retry_delay: 5s, try_timeout: 1m}
      - {name: healthy, action: port.wait, with: {port: 443}, timeout: 2m}
  - {name: last, action: salt.reachable, targets: web}
  - {name: aside, action: salt.reachable, targets: web, after: ping}
`

// withBlock returns a plan with keys added to its block, which is on line 3.
func withBlock(keys string) string {
	return `targets: {cmp: [{name: "cmp[01:04]", labels: {rack: r1}}]}
stages:
  - {name: roll, targets: cmp, stages: [{name: inner, action: salt.refresh}], ` + keys + "}"
}

// withInner returns a plan whose block has these inner stages, on line 4.
func withInner(stages string) string {
	return "targets: {g: [a]}\nstages:\n- {name: roll, targets: g,\n   stages: [" + stages + "]}"
}

func stageNamed(t *testing.T, p *plan.Plan, name string) plan.Stage {
	for _, s := range p.Stages {
		if s.Name == name {
			return s
		}
	}
	require.FailNow(t, "no stage is named "+name)
	return plan.Stage{}
}

func warnings(p *plan.Plan) (texts []string) {
	for _, warning := range p.Warnings {
		texts = append(texts, warning.Error())
	}
	return texts
}

func TestABlockIsFollowedByItsInnerStagesInTheOrderInWhichTheyRun(t *testing.T) {
	p := parse(t, rollout)
	var layout []string
	for _, s := range p.Stages {
		layout = append(layout, strings.Join(strings.Fields(fmt.Sprintln(s.Name, s.Block, s.Part, s.After)), " "))
	}
	assert.Equal(t, []string{
		"ping []", "roll [0]", "upgrade roll stages []", "healthy roll stages []", "downgrade roll rollback []",
		"unsilence roll always []", "last [1]", "aside [0]",
	}, layout)

	all, ignored := []int{0, 1, 2, 3}, []int{2}
	assert.Equal(t, plan.Stage{
		Name: "roll", Inner: []int{2, 3, 4, 5}, After: []int{0}, Targets: all, Ignored: ignored, MaxFail: "10",
		Serial: []plan.Batch{{Count: 1}, {Percent: "100"}}, Soak: 10 * time.Minute, Concurrency: []plan.Window{{Percent: "50"}},
		MaxUnavailable: []plan.Window{{Max: 2}, {Percent: "12.5"}, {Per: "rack", Max: 1}},
	}, p.Stages[1])
	assert.Equal(t, plan.Stage{
		Name: "upgrade", Action: "salt.state", Block: "roll", Part: api.PartStages, Targets: all, Ignored: ignored,
		With: p.Stages[2].With, Via: "east", Timeout: 30 * time.Minute, TryTimeout: time.Minute, Retries: 2,
		RetryDelay: 5 * time.Second, MaxFail: "100", // the plan's limit belongs to the block
	}, p.Stages[2])
	assert.True(t, p.Stages[5].IgnoreErrors)
	assert.JSONEq(t, `{"port": 443}`, asJSON(t, p.Params(3, 0)))
	assert.JSONEq(t, `{"port": 8443}`, asJSON(t, p.Params(3, 3)))
	assert.Empty(t, p.Warnings)
}

func TestEarlier(t *testing.T) {
	p := parse(t, rollout)
	want := map[string]string{
		"ping": "", "roll": "ping", "upgrade": "ping", "healthy": "ping upgrade",
		"downgrade": "ping upgrade healthy", "unsilence": "ping upgrade healthy",
		"last": "ping roll upgrade healthy", "aside": "ping",
	}
	for i, s := range p.Stages {
		var got []string
		for j, isEarlier := range p.Earlier(i) {
			if isEarlier {
				got = append(got, p.Stages[j].Name)
			}
		}
		assert.Equal(t, want[s.Name], strings.Join(got, " "), s.Name)
	}
}

func TestErrorsInBlocks(t *testing.T) {
	const inner = "{name: i, action: salt.refresh}"
	for _, c := range []struct{ text, want string }{
		{withInner(""), "3: block roll needs at least one stage under stages"},
		{strings.Replace(withInner(""), "[]", "", 1), "3: block roll needs at least one stage under stages"},
		{strings.Replace(withInner(""), "[]", inner, 1), "4: stages must be a list"},
		{withBlock("rollback: " + inner), "3: rollback must be a list"},
		{strings.Replace(withInner(inner), "name: roll, ", "", 1), "3: this stage has no name"},
		{strings.Replace(withInner(inner), "targets: g,", "", 1), "3: this stage has no targets"},
		{withInner("{name: i}"), "4: this stage has no action"},
		{withInner("{action: salt.refresh}"), "4: this stage has no name"},
		{withInner("drain"), "4: a stage must be a map"},
		{withInner("{name: i, action: port.wait}"), "4: stage i"},
		{withInner("{name: i, stages: [" + inner + "]}"), "4: a stage inside a block cannot have stages; set it on the block. " +
			"Blocks do not nest"},
		{withInner(inner + ", " + inner), "4: two stages are named i"},
		{withInner("{name: roll, action: salt.refresh}"), "4: two stages are named roll; the first is on line 3"},
		{withInner(inner) + "\n- {name: i, action: salt.refresh, targets: g}", "5: two stages are named i"},
		{withInner(inner) + "\n- {name: z, action: salt.refresh, targets: g, after: i}",
			"5: i is inside a block; write after: roll"},
		{withInner(numbered(256, "{name: s#, action: salt.refresh},")), "4: a plan may have at most 256 stages, including"},
		{withBlock("after: roll"), "3: stages wait for each other"},
		{withStage("rollback: [" + inner + "]"), "4: a stage cannot have rollback; it belongs to a block"},
		{withStage("always: [" + inner + "]"), "4: a stage cannot have always; it belongs to a block"},
		{strings.Replace(rollout, "{healthy: {", "{roll: {", 1), "3: roll is a block, which takes no parameters"},
		{strings.Replace(rollout, "8443", "70000", 1), "3: stage healthy, for web4: port: needs a number"},
		{strings.Replace(withInner(inner), "[a]", "{inventory: h, with_vars: {roll: {port: $p}}}", 1), "1: roll is a block"},

		{withBlock("max_unavailable: 0"), "3: max_unavailable must be a whole number"},
		{withBlock("max_unavailable: 0.0%"), "3: max_unavailable must be more than 0%"},
		{withBlock("concurrency: {per: rack, max: 0%}"), "3: max must be more than 0%"},
		{withBlock("max_unavailable: 101%"), "3: max_unavailable must be a number from 0 to 100"},
		{withBlock("max_unavailable: {per: rack}"), "3: max_unavailable needs a max"},
		{withBlock("max_unavailable: {per: rak, max: 1}"), `3: no target of stage roll has a "rak" to group by`},
		{withBlock("max_unavailable: [" + strings.Repeat("1,", 65) + "]"), "3: a stage may have at most 64 limits"},
		{withBlock("soak: 1m"), "3: soak is the pause between batches, so it needs serial"},
		{withBlock("serial: 1, soak: a while"), "3: soak must be"},
	} {
		assert.Contains(t, refusal(t, c.text), c.want, c.text)
	}
}

func TestAKeyOnTheWrongSideOfABlockSaysWhereItBelongs(t *testing.T) {
	for key := range strings.FieldsSeq("action with via timeout try_timeout retries retry_delay ignore_errors") {
		assert.Equal(t, "plan.yaml:3: a block cannot have "+key+"; set it on the stages inside the block",
			refusal(t, withBlock(key+": 1")))
	}
	for key := range strings.FieldsSeq(`targets after ignore serial soak concurrency max_unavailable only_during barrier
		max_fail_percentage limits rollback always`) {
		assert.Contains(t, refusal(t, withInner("{name: i, action: salt.refresh, "+key+": 1}")),
			"plan.yaml:4: a stage inside a block cannot have "+key+"; set it on the block")
	}
}

func TestAWindowsPercentageIsRoundedDownToAtLeastOne(t *testing.T) {
	windows := parse(t, withStage("max_unavailable: [25%, 3, {per: rack, max: 100%}]")).Stages[1].MaxUnavailable
	for targets, want := range map[int][]int{1: {1, 3, 1}, 3: {1, 3, 3}, 7: {1, 3, 7}, 8: {2, 3, 8}, 100: {25, 3, 100}} {
		assert.Equal(t, want, []int{windows[0].Size(targets), windows[1].Size(targets), windows[2].Size(targets)}, targets)
	}
}

func TestOverridesOfABlockAndItsInnerStages(t *testing.T) {
	p := parse(t, rollout, "roll.max_unavailable=1", "roll.soak=null", "healthy.with.port=80", "downgrade.retries=4",
		"roll.always=null")
	roll := stageNamed(t, p, "roll")
	assert.Equal(t, []plan.Window{{Max: 1}}, roll.MaxUnavailable)
	assert.Zero(t, roll.Soak)
	assert.Len(t, roll.Inner, 3)
	assert.JSONEq(t, `{"port": 80}`, asJSON(t, p.Params(3, 0)))
	assert.JSONEq(t, `{"port": 8443}`, asJSON(t, p.Params(3, 3)), "a target keeps its own parameter")
	assert.Equal(t, 4, stageNamed(t, p, "downgrade").Retries)

	for override, want := range map[string]string{
		"roll.timeout=1m":   "--set roll.timeout: a block cannot have timeout",
		"roll.with.port=1":  "--set roll.with.port: a block cannot have with",
		"upgrade.serial=1":  "--set upgrade.serial: a stage inside a block cannot have serial",
		"upgrad.retries=1":  `--set upgrad.retries: no stage is named "upgrad"; did you mean "upgrade"?`,
		"roll.serial=null":  "plan.yaml:10: soak is the pause between batches, so it needs serial",
		"roll.stages=[]":    "block roll needs at least one stage",
		"max_unavailable=0": "--set max_unavailable: max_unavailable must be",
	} {
		assert.Contains(t, refusal(t, rollout, override), want)
	}
}

func TestAnOverrideWithoutAStageGoesToEveryStageThatCanHaveTheKey(t *testing.T) {
	for _, s := range parse(t, rollout, "timeout=7m", "max_unavailable=3", "rollback=null").Stages {
		assert.Equal(t, !s.IsBlock(), s.Timeout == 7*time.Minute, s.Name)
		assert.Equal(t, s.Block == "", len(s.MaxUnavailable) == 1, s.Name)
		assert.NotEqual(t, api.PartRollback, s.Part)
	}
	assert.Equal(t, "--set always: no stage of this plan can have always",
		refusal(t, withStage(""), "always=[{name: z, action: salt.refresh}]"))
}

func TestAnOverrideOfAnInnerStageLeavesItsAnchorAlone(t *testing.T) {
	p := parse(t, withInner("&i {name: i, action: salt.refresh}, {<<: *i, name: j}"), "i.retries=1")
	assert.Equal(t, []int{1, 0}, []int{p.Stages[1].Retries, p.Stages[2].Retries})
}

func TestChangingStagesWithTheSameSerialGetAWarning(t *testing.T) {
	const (
		change = "action: salt.state, with: {states: a}, targets: web, "
		same   = change + "serial: 2"
	)
	for name, c := range map[string]struct {
		stages []string
		want   string // the start of the only warning
	}{
		"two":            {[]string{same, same}, "plan.yaml:4: stages s0 and s1 have the same serial"},
		"a chain":        {[]string{same, same, same, same}, "plan.yaml:4: stages s0 and s1 have the same serial"},
		"through after":  {[]string{same, change, same + ", after: s0"}, "plan.yaml:5: stages s0 and s2 have the same serial"},
		"from a source":  {[]string{strings.Replace(same, "web", "asked", 1), same}, "plan.yaml:4: stages s0 and s1"},
		"a window":       {[]string{change + "max_unavailable: 1", change + "max_unavailable: 1"}, "same max_unavailable"},
		"no serial":      {stages: []string{change, change}},
		"another serial": {stages: []string{same, change + "serial: 3"}},
		"side by side":   {stages: []string{same, same + ", after: []"}},
		"other targets":  {stages: []string{same, strings.Replace(same, "web", "db", 1)}},
		"only a wait":    {stages: []string{same, "action: salt.reachable, targets: web, serial: 2"}},
		"a block":        {stages: []string{same, "targets: web, serial: 2, stages: [{name: i, action: salt.refresh}]"}},
	} {
		t.Run(name, func(t *testing.T) {
			var text strings.Builder
			text.WriteString("targets: {web: [a, b], db: [c], asked: {salt: '*'}}\nstages:\n")
			for i, keys := range c.stages {
				fmt.Fprintf(&text, "- {name: s%d, %s}\n", i, keys)
			}
			got := warnings(parse(t, text.String()))
			if c.want == "" {
				assert.Empty(t, got)
				return
			}
			require.Len(t, got, 1)
			assert.Contains(t, got[0], c.want)
			assert.Contains(t, got[0], "put them in a block")
		})
	}
}

func TestTargetsThatLackAWindowsLabelGetAWarning(t *testing.T) {
	const (
		window = "max_unavailable: {per: rack, max: 1}"
		want   = "max_unavailable counts the targets that have no rack as one more group: db1"
	)
	mixed := func(keys string) string {
		return strings.Replace(withStage(keys), "targets: cmp", "targets: [cmp, db]", 1)
	}
	assert.Equal(t, []string{"plan.yaml:4: " + want}, warnings(parse(t, mixed(window))))
	assert.Equal(t, []string{"--set second.max_unavailable: " + want},
		warnings(parse(t, mixed(""), "second.max_unavailable={per: rack, max: 1}")))
	for _, keys := range []string{window + ", ignore: db1", "max_unavailable: 1", "concurrency: {per: rack, max: 1}"} {
		assert.Empty(t, parse(t, mixed(keys)).Warnings, keys)
	}

	escaped := parse(t, strings.ReplaceAll(mixed(window), "rack", `"\e[2J"`))
	require.Len(t, escaped.Warnings, 1)
	assert.NotContains(t, escaped.Warnings[0].Error(), "\x1b", "a label must not control the terminal")
}
