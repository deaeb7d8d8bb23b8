package plan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const inventory = `targets:
  ctl: ["ctl[01:03]"]
  compute: ["cmp[1:3].dc1"]
  east: [cmp1.dc1, ctl01]
  odd: ["2001:db8::1", pod/a/b]
  none: []
stages: [{name: s, action: salt.refresh, targets: ctl}]`

func TestSelect(t *testing.T) {
	p := parse(t, inventory)
	for _, c := range []struct{ pattern, want, warning string }{
		{"all", "ctl01 ctl02 ctl03 cmp1.dc1 cmp2.dc1 cmp3.dc1 2001:db8::1 pod/a/b", ""},
		{"cmp2.dc1, east,none,", "ctl01 cmp1.dc1 cmp2.dc1", ""},
		{"ctl02:east", "ctl01 ctl02 cmp1.dc1", ""},
		{"ctl:&east", "ctl01", ""},
		{"&east:&compute", "cmp1.dc1", ""},
		{"!east:ctl", "ctl02 ctl03", ""},
		{"!compute:!odd", "ctl01 ctl02 ctl03", ""},
		{"ctl,compute:!east", "ctl02 ctl03 cmp2.dc1 cmp3.dc1", ""},
		{"ea*", "ctl01 cmp1.dc1", ""},
		{"cmp[!2].dc?", "cmp1.dc1 cmp3.dc1", ""},
		{"pod*", "pod/a/b", ""},
		{"2001:db8::1", "2001:db8::1", ""},
		{"~(?:ctl|mp)0[12],", "ctl01 ctl02", ""},
		{"east[0]", "cmp1.dc1", ""},
		{"ctl[-1]", "ctl03", ""},
		{"ctl[1:]", "ctl02 ctl03", ""},
		{"ctl[0:1]", "ctl01 ctl02", ""},
		{"ctl[01:02]", "ctl02 ctl03", ""},
		{"ctl01,ctl04", "ctl01", `no target or group is named "ctl04"; did you mean "ctl01"?`},
		{"ctl01,ctl[7]", "ctl01", `"ctl[7]" matches no target or group`},
		{"ctl01,!x*", "ctl01", `"x*" matches no target or group`},
	} {
		picked, warnings, err := p.Select(c.pattern)
		require.NoError(t, err, c.pattern)
		assert.Equal(t, c.want, names(p, picked), c.pattern)
		assert.Equal(t, c.warning, append(warnings, "")[0], c.pattern)
	}
	for pattern, want := range map[string]string{
		",":             "a limit needs",
		"~tl":           `the limit picks no target: "~tl" matches no target or group`,
		"ctl:&compute":  "the limit picks no target",
		"!ctl1":         `no target or group is named "ctl1"`,
		"!cmp[1:2].dc2": "matches no target",
		"~(":            "bad pattern",
		"~x)|(tl01":     "bad pattern",
		"ctl[":          "bad pattern",
	} {
		_, _, err := p.Select(pattern)
		assert.ErrorContains(t, err, want, pattern)
	}
}
