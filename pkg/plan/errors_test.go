package plan_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/plan"
)

func TestErrors(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"# nothing\n", "1: the plan is empty"},
		{"[a]", "1: the plan must be a map"},
		{"name: a\n---\nname: b", "2: a second document"},
		{"targets:\n\tg: [a]", "2: found character that cannot start any token; YAML is indented with spaces"},
		{"name: a\ntargets:\u00A0x\nstages: []", "line 2 has a no-break space"},
		{"name: a\n# caf\xe9\nstages: []", "2: this line has a control character, or the file is not saved as UTF-8"},
		{"name: a\n\nstages: \x1b[0m", "3: this line has a control character"},
		{"name: a\nname: b", `2: "name" is given twice, first on line 1`},
		{"name: a\nstage: []", `2: unknown key "stage" in the plan; did you mean "stages"?`},
		{"name: a", "1: the plan has no stages"},
		{"stages:\n  name: s", "2: stages must be a list"},
		{"stages:\n- {name: s, targets: g}", "2: this stage has no action"},
		{"name: a\nstages: !include stages.yaml", "2: YAML tags are not supported"},
		{strings.Replace(withTargets(""), "[]", "{maas: }", 1), "2: maas is empty"},
		{strings.Replace(withTargets(""), "[]", "{maas: {pool: }}", 1), "2: pool is empty"},
		{strings.Replace(withTargets(""), "[]", "{k8s: {kind: pod, selector: ''}}", 1), "2: selector is empty"},
		{strings.Replace(withTargets(""), "[]", "{inventory: hosts, group: }", 1), "2: group is empty"},
		{strings.Replace(withTargets(""), "[]", "{inventry: hosts}", 1), "2: group g must be a list of targets, or name"},

		{withTargets("cmp[01:09]"), `a range needs quotes: "cmp[01:09]"`},
		{withTargets(`"n[9:1]"`), "2: n[9:1]: the range [9:1] must count upwards"},
		{withTargets(`"n[1:9:0]"`), "must count upwards"},
		{withTargets(`"n[01:100]"`), "must have the same number of digits"},
		{withTargets(`"n[1-9]"`), `2: "n[1-9]" has an invalid range`},
		{withTargets(`"a b"`), "2: a target's name"},
		{withTargets(`"a.>"`), "2: a target's name"},
		{withTargets("{address: h}"), "2: this target has no name"},
		{withTargets("{name: a, addr: h}"), `2: unknown key "addr" in a target; did you mean "address"?`},
		{withTargets(`{name: a, address: "h:22"}`), "2: address must be an IP address or a host name"},
		{withTargets("{name: a, address: h},\n {name: a, address: i}"), "3: a has a different address on line 2"},
		{withTargets("{name: a, labels: {r: 1}}, {name: a, labels: {r: 2}}"), "2: a has a different r label"},
		{
			withTargets("{name: a, with: {s: {port: 1}}}, {name: a, with: {s: {port: 2}}}"),
			"2: a has a different port for stage s",
		},
		{withTargets("a, A"), "2: A has a different letter case"},
		{withTargets("a]\n  both: [g, b"), "3: g is a group, and groups do not nest"},
		{withTargets("{name: a, parent: a}"), "2: parents form a cycle: a on a"},
		{withTargets("{name: a, parent: b}, {name: b, parent: a}"), "2: parents form a cycle: a on b on a"},
		{withTargets("{name: a, parent: B}, b"), "2: parent B differs from target b only in letter case"},
		{withTargets("{name: a, with: {ss: {port: 1}}}"), `2: no stage is named "ss"; did you mean "s"?`},
		{withTargets("{name: a, with: {s: {port: 70000}}}"), "2: stage s, for a: port: needs a number"},

		{withStage("max_fail: 1"), `4: unknown key "max_fail" in a stage; did you mean "max_fail_percentage"?`},
		{withStage("max_fail_percentage: 100.1"), "4: max_fail_percentage must be a number from 0 to 100"},
		{withStage("max_fail_percentage: -1"), "4: max_fail_percentage must be a number from 0 to 100"},
		{withStage("timeout: 0"), "4: timeout must be at least 1ms"},
		{withStage("timeout: 1d"), "4: timeout must be a duration"},
		{withStage("retries: 1.5"), "4: retries must be a whole number, 0 or more"},
		{withStage("barrier: maybe"), "4: barrier must be true or false"},
		{withStage("via: a.b"), "4: via: "},
		{withStage("serial: -1"), "4: serial must be a whole number"},
		{withStage("concurrency: 0"), "4: concurrency must be a whole number, 1 or more"},
		{withStage("concurrency: {per: rack}"), "4: concurrency needs a max"},
		{withStage("concurrency: {per: row, max: 1}"), `4: no target of stage second has a "row"`},
		{withStage("limits: {per: rack}"), "4: a limit needs max_failures"},
		{withStage("limits: {count: rack, max_failures: 1}"), "4: count must be parent or target"},
		{withStage("limits: {count: parent, max_failures: 1}"), `4: no target of stage second has a "parent"`},
		{withStage("limits: {where: {rack: r9}, min_succeeded: 1}"), "4: where: no target of stage second has these labels"},
		{withStage("ignore: cmp1"), `4: ignore: no target or group is named "cmp1"`},
		{withStage(`ignore: "cmp[03:05]"`), `4: ignore: no target or group is named "cmp05"`},
		{withStage(`ignore: "cmp[04:01]"`), "4: ignore: cmp[04:01]: the range [04:01] must count upwards"},
		{withStage(`ignore: "cmp[01:100]"`), "4: ignore: cmp[01:100]: both ends of the zero-padded range"},
		{withStage(`ignore: "[bc]mp[01:02]"`), `4: ignore: "[bc]mp[01:02]" has an invalid range`},
		{withStage("with: {a: 1}"), "4: salt.refresh takes no parameters"},
		{withStage("after: frist"), `4: no stage is named "frist"; did you mean "first"?`},
		{withStage("after: second"), "4: stages wait for each other: second after second"},
		{strings.Replace(withStage(""), "db}", "db, after: second}", 1), "3: stages wait for each other: first after second"},
		{strings.Replace(withStage(""), "second", "first", 1), "4: two stages are named first; the first is on line 3"},
		{strings.Replace(withStage(""), "db}", "bd}", 1), `3: no group is named "bd" under targets; did you mean "db"?`},

		{withAction("port.wiat", "{}"), `5: unknown action "port.wiat"; did you mean "port.wait"?`},
		{withAction("port.wait", "\n    port: 22\n    state: open"), "8: stage s, for a: state:"},
		{withAction("vm.present", "{memory: 4096}"), `6: memory: "4096" is not a size with a unit`},
		{withAction("vm.present", "\n    disks:\n    - sise: 1G"), `8: unknown key "sise" in disks; did you mean "size"?`},
		{withAction("event.wait", "{event: e}\n  via: east"), "7: event.wait has no backend"},
		{strings.Replace(withAction("vm.present", "{memory: 1G}"), ", parent: p", "", 1), "1: a has no parent"},
	} {
		got := refusal(t, c.text)
		assert.Regexp(t, `^plan\.yaml:\d+: `, got)
		assert.Contains(t, got, c.want, c.text)
	}
}

func TestOneReadingFindsSeveralErrors(t *testing.T) {
	_, err := plan.Parse(services.Catalog(), "p", []byte(
		"stages:\n- &s {name: a, action: salt.refresh, targets: g, retries: x}\n"+
			"- {<<: *s, name: b, barrier: x}"))
	var first *plan.Error
	require.ErrorAs(t, err, &first)
	assert.Equal(t, 2, first.Line)
	assert.Regexp(t, `^p:2: retries[^\n]*\np:3: barrier[^\n]*$`, err.Error(), "the anchor's fault is told once")
}

// numbered repeats text n times. In each copy, # is replaced by the copy's index, starting from 0.
func numbered(n int, text string) string {
	var b strings.Builder
	for i := range n {
		b.WriteString(strings.ReplaceAll(text, "#", fmt.Sprint(i)))
	}
	return b.String()
}

func TestOutsizePlansAreRefusedQuickly(t *testing.T) {
	laughs := "a0: &a0 [x, x]\n"
	for i := range 30 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	costly := strings.Repeat("(.?){999}", 9) + "x"
	large := strings.Repeat("x", 1<<20)
	site := func(groups, stages string) string {
		return `{targets: {g: ["n[1:5000]"], ` + groups + "}, stages: [" + stages + "]}"
	}
	stage := func(keys string) string { return "{name: s#, action: salt.refresh, " + keys + "}," }
	for name, c := range map[string]struct{ text, want string }{
		"size":             {strings.Repeat("#", plan.MaxSize+1), "at most 16 MiB"},
		"tiny entries":     {withTargets(strings.Repeat("a,", 8_000_000)), "at most 2000000 lines and entries"},
		"sources":          {site(numbered(1025, "g#: {salt: a},"), numbered(1, stage("targets: g"))), "at most 1024 sources"},
		"costly regexp":    {site("", numbered(1, stage("targets: g, ignore: '~"+costly+"'"))), "too many"},
		"aliases of lists": {laughs, "more than 64 MiB"},
		"aliases of text":  {"a: &a " + large + "\nb: [" + numbered(100, "*a,") + "]", "more than 64 MiB"},
		"recursive anchor": {"stages: &a [*a, *a]", "nested more than 40 deep"},
		"recursive merge":  {"&a {<<: *a}", "nested more than 40 deep"},
		"deep JSON":        {strings.Repeat("[", 5000) + strings.Repeat("]", 5000), "nested more than 40 deep"},
		"deep YAML":        {strings.Repeat("[", 100_000), "exceeded max depth"},
		"wide map":         {numbered(100_000, "key#: 1\n"), `unknown key "key0"`},
		"range":            {withTargets(`"n[0:999999999]"`), "at most 100000 targets"},
		"range of ranges":  {withTargets(`"n[0:999][0:999]"`), "at most 100000 targets"},
		"errors on a line": {withTargets(numbered(5000, `"n [1:99999]",`)), "a target's name"},
		"large range":      {withTargets(`{name: "n[1:999]", labels: {a: ` + large + `}}`), "more than 64 MiB"},
		"stages":           {site("", numbered(257, stage("targets: g"))), "at most 256 stages"},
		"work":             {site("", numbered(256, stage("targets: g"))), "at most 1000000 targets"},
		"groups":           {site("", numbered(1, stage("targets: ["+strings.Repeat("g,", 50_000)+"]"))), "too many"},
		"patterns":         {site("", numbered(1, stage("targets: g, ignore: '~x[1:99999]"+large[:400]+"'"))), "too many"},
		"limits":           {withStage("limits: [" + numbered(65, "{max_failures: #},") + "]"), "at most 64 limits"},
		"parameters": {site(`h: [{name: "n[1:5000]", with: {s: {states: a}}}]`,
			"{name: s, action: salt.state, targets: g, with: {pillar: {a: "+large[:1<<16]+"}}}"), "too large a `with`"},
	} {
		t.Run(name, func(t *testing.T) {
			began := time.Now()
			assert.Contains(t, refusal(t, c.text), c.want)
			assert.Less(t, time.Since(began), 30*time.Second)
		})
	}
}

func TestManyGroupsAreNoBurden(t *testing.T) {
	p := parse(t, "targets: {"+numbered(20_000, "g#: [n#],")+"}\nstages: [{name: s, action: salt.refresh, targets: ["+
		numbered(20_000, "g#,")+"]}]")
	assert.Len(t, p.Stages[0].Targets, 20_000)
	picked, _, err := p.Select(numbered(20_000, "gone#,") + "n7")
	require.NoError(t, err)
	assert.Equal(t, []int{7}, picked)
}
