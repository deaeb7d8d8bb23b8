package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/plan"
)

func TestALimitThatATemplateLeftEmptyIsAnError(t *testing.T) {
	for _, nothing := range []string{"", "null", "~", `""`, `" "`, "{}"} {
		for _, key := range []string{"max_fail_percentage", "max_lost_percentage"} {
			assert.Contains(t, refusal(t, key+": "+nothing+"\n"+withTargets("a")), "plan.yaml:1: "+key+" is empty", nothing)
		}
		for key, text := range map[string]string{
			"max_fail_percentage": "max_fail_percentage: ?",
			"limits":              "limits: ?",
			"serial":              "serial: ?",
			"concurrency":         "concurrency: ?",
			"barrier":             "barrier: ?",
			"max_failures":        "limits: [{min_succeeded: 1, max_failures: ? }]",
			"min_succeeded":       "limits: [{max_failures: 1, min_succeeded: ? }]",
			"count":               "limits: [{max_failures: 1, count: ? }]",
			"where":               "limits: [{min_succeeded: 1, where: ? }]",
			"rack":                "limits: [{min_succeeded: 1, where: {rack: ? }}]",
			"per":                 "concurrency: {max: 1, per: ? }",
			"max_unavailable":     "max_unavailable: ?",
			"max":                 "max_unavailable: {per: rack, max: ? }",
			"soak":                "serial: 1, soak: ?",
			"only_during":         "only_during: ?",
			"days":                "only_during: {zone: UTC, days: ? }",
			"from":                "only_during: {zone: UTC, until: '04:00', from: ? }",
			"until":               "only_during: {zone: UTC, from: '22:00', until: ? }",
			"zone":                "only_during: {zone: ? }",
		} {
			text = strings.Replace(text, "?", nothing, 1) + " "
			assert.Contains(t, refusal(t, withStage(text)), "plan.yaml:4: "+key+" is empty", text)
		}
	}
	for _, key := range []string{"serial", "concurrency", "max_unavailable", "only_during"} {
		assert.Contains(t, refusal(t, withStage(key+": []")), "plan.yaml:4: "+key+" is empty")
	}
	assert.Empty(t, parse(t, withStage("limits: []")).Stages[1].Limits)
}

func TestAKeyWithNothingAfterItIsAnErrorWhereItsDefaultCouldDoHarm(t *testing.T) {
	const vm = "targets: {g: [{name: a, parent: h}]}\n" +
		"stages: [{name: s, action: vm.present, targets: g, with: {memory: 1GiB, %s}}]"
	for key, text := range map[string]string{
		"via":          withStage("via: ?"),
		"ignore":       withStage("ignore: ?"),
		"after":        withStage("after: ?"),
		"rollback":     withBlock("rollback: ?"),
		"always":       withBlock("always: ?"),
		"address":      withTargets("{name: a, address: ?}"),
		"parent":       withTargets("{name: a, parent: ?}"),
		"rack":         withTargets("{name: a, labels: {rack: ?}}"),
		"search_regex": withTargets("{name: a, with: {s: {search_regex: ?}}}"),
		"checksum":     fmt.Sprintf(vm, "checksum: ?"),
		"bridge":       fmt.Sprintf(vm, "nics: [{network: n, bridge: ?}]"),
	} {
		assert.Contains(t, refusal(t, strings.Replace(text, "?", "", 1)), key+" is empty")
		parse(t, strings.Replace(text, "?", "null", 1))
	}
}

func TestAnOverrideWithNullRemovesALimit(t *testing.T) {
	text := "max_fail_percentage:\n" +
		withStage("serial: 2, barrier: true, via: east, limits: {max_failures: 1}, concurrency: {per: rack, max: 1}")
	s := parse(t, text, "max_fail_percentage=null", "serial=null", "second.barrier=~", "via=null", "second.limits=null",
		"second.concurrency.per=null").Stages[1]
	assert.Equal(t, plan.Stage{
		Name: s.Name, Action: s.Action, After: s.After, Targets: s.Targets, With: s.With, Ignored: s.Ignored, Timeout: s.Timeout,
		MaxFail: "100", Concurrency: []plan.Window{{Max: 1}},
	}, s)
	assert.Contains(t, refusal(t, withStage(""), "limits={min_succeeded: 1, max_failures: }"), "max_failures is empty")
}
