package object

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/plan"
)

func TestOnlyAnEarlierStageCanHaveRebootedANode(t *testing.T) {
	p := &plan.Plan{Stages: []plan.Stage{
		0: {Name: "first", Action: "k8s.wait"},
		1: {Name: "roll", After: []int{0}, Inner: []int{2, 3, 4}},
		2: {Name: "before", Action: "k8s.wait", Block: "roll"},
		3: {Name: "reboot", Action: "salt.state", Block: "roll"},
		4: {Name: "back", Action: "k8s.wait", Block: "roll"},
		5: {Name: "last", Action: "k8s.wait", After: []int{6}},
		6: {Name: "apply", Action: "k8s.apply", After: []int{1}},
		7: {Name: "beside", Action: "k8s.wait", After: []int{0}},
	}}
	for stage, want := range map[string]bool{"first": false, "before": false, "back": true, "last": true, "beside": false} {
		assert.Equal(t, want, mayFollowReboot(p, stage), stage)
	}
}
