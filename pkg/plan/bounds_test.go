package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

func TestOutsizeTextIsRefusedWithItsLineInAShortMessage(t *testing.T) {
	long := strings.Repeat("x", 600<<10)
	// awaiting returns a plan whose targets are still to come from MAAS. The parser cannot compare such a stage's limits with
	// any labels, so only the size check can refuse them.
	awaiting := func(keys string) string {
		return "targets: {g: {maas: {}}}\nstages:\n- {name: s, action: maas.wait, targets: g, " + keys + "}"
	}
	for _, c := range []struct{ text, set, want string }{
		{"name: " + long, "", "f:1: name must be one line"},
		{"name: a\nstages: *" + long, "", "f:"},
		{withTargets(`{name: a, address: "fe80::1%` + long + `"}`), "", "f:2: address must be"},
		{withTargets(`{name: a, address: "fe80::1%\u202e"}`), "", "f:2: address must be"},
		{withTargets("{name: a, parent: " + long + "}"), "", "f:2: parent:"},
		{withTargets(`{name: a, labels: {"\n\e": 1}}, {name: a, labels: {"\n\e": 2}}`), "", "f:2: a has a different"},
		{awaiting("limits: {where: {rack: " + long + "}, max_failures: 1}"), "", "f:3: the labels under where have 614404 bytes"},
		{awaiting("limits: {per: " + long + ", max_failures: 1}"), "", "f:3: the label name under per has 614400 bytes"},
		{awaiting("concurrency: {per: " + long + ", max: 1}"), "", "f:3: the label name under per has 614400 bytes"},
		{strings.Replace(awaiting(""), "{}", "{zone: "+long+"}", 1), "", "f:1: the maas source has"},
		{withAction("maas.deploy", "{user_data: {file: "+long+"}}"), "", "f:6: a file's path"},
		{withTargets("a"), long + "=1", "--set xxx"},
	} {
		_, err := plan.Parse(services.Catalog(), "f", []byte(c.text), strings.Fields(c.set)...)
		require.Error(t, err, c.want)
		assert.True(t, strings.HasPrefix(err.Error(), c.want), "%.200s", err)
		assert.Less(t, len(err.Error()), 2000, c.want)
		assert.NotContains(t, err.Error(), "\x1b")
	}
}

func TestAnAttachedGroupNeedsAName(t *testing.T) {
	attached := api.Attachments{Subsets: map[string][]string{strings.Repeat("x", 300): {"a"}, "east": {"a"}}}
	p, err := build(t, withTargets("a"), plan.Inputs{Attached: &attached})
	require.NoError(t, err)
	assert.Equal(t, map[string][]int{"g": {0}, "east": {0}}, p.Groups)
}

func TestPlansWithManyLongLimitsAndLongAfterListsAreValid(t *testing.T) {
	label := strings.Repeat("r", 2044)
	text := `targets: {g: [{name: a, address: "fe80::1%eth0.100", labels: {rack: ` + label + "}}]}\nstages:\n"
	var after []string
	for i := range 200 {
		name := fmt.Sprintf("%064d", i)
		text += fmt.Sprintf("- {name: %s, action: maas.wait, targets: g, after: [%s], limits: [%s]}\n",
			name, strings.Join(after, ","), strings.Repeat("{where: {rack: "+label+"}, max_failures: 1},", 6))
		after = append(after, name)
	}
	_, err := plan.Parse(services.Catalog(), "f", []byte(text))
	assert.NoError(t, err)
}
