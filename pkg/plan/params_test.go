package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

func TestNoTwoTargetsShareAFingerprint(t *testing.T) {
	fingerprint := func(pair string) string { return `{fingerprint: "` + pair + strings.Repeat(":"+pair, 31) + `"}` }
	own := func(name, pair string) string {
		return fmt.Sprintf("{name: %q, with: {s: %s}}", name, fingerprint(pair))
	}
	text := func(group, stageKeys string) string {
		return "targets: {g: " + group + "}\nstages: [{name: s, action: salt.registered, targets: g, " + stageKeys + "}]"
	}
	const shared = ": stage s gives n1 and n2 the same fingerprint"
	stageWide := "with: " + fingerprint("ab")

	assert.Contains(t, refusal(t, text("[n1, n2]", stageWide)), "plan.yaml:2"+shared)
	assert.Contains(t, refusal(t, text("["+own("n[1:2]", "ab")+"]", "")), "plan.yaml:1"+shared)
	assert.Contains(t, refusal(t, text("[n1, "+own("n2", "AB")+"]", stageWide)), "plan.yaml:1"+shared)
	found := api.Attachments{Groups: map[string][]api.Found{"g": {{Name: "n1"}, {Name: "n2"}}}}
	_, err := build(t, text(`{salt: "n*"}`, stageWide), plan.Inputs{Attached: &found})
	assert.ErrorContains(t, err, "plan.yaml:2"+shared)

	parse(t, text("[n1]", stageWide))
	parse(t, text("[n1, n2]", stageWide+", ignore: n2"))
	parse(t, text("[n1, "+own("n2", "cd")+"]", stageWide))
	parse(t, text("[n1, n2]", `with: {fingerprint: ""}`))
}
