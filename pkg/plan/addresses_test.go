package plan_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestConfigureIsABarrierOnlyWhereAnAutoLinkCouldTakeAStaticAddress(t *testing.T) {
	link := func(keys string) string { return `{interfaces: {a: {mac: "52:54:00:00:00:01", ` + keys + "}}}" }
	static := link("mode: static, ip: 192.0.2.11, subnet: pxe")
	for name, c := range map[string]struct {
		first, second, configure, deploy string
		barrier                          bool
	}{
		"auto on that subnet":     {first: static, second: link("subnet: pxe"), barrier: true},
		"auto on an unnamed one":  {first: static, second: link("mode: auto"), barrier: true},
		"auto on a CIDR":          {first: static, second: link("subnet: 192.0.2.0/24"), barrier: true},
		"links left as they are":  {first: static, second: "{}", barrier: true},
		"auto on another subnet":  {first: static, second: link("subnet: storage")},
		"all static":              {first: static, second: "{interface: {ip: 192.0.2.12}}"},
		"dhcp":                    {first: static, second: link("mode: dhcp")},
		"no address in the plan":  {first: link("mode: static"), second: "{}"},
		"auto is not deployed":    {first: static, second: "{}", deploy: "ignore: n2"},
		"auto is in another MAAS": {first: static, second: "{}", deploy: "via: west"},
		"the stage says no":       {first: static, second: "{}", configure: "barrier: false"},
	} {
		p := parse(t, fmt.Sprintf(`
targets: {all: [{name: n1, with: {configure: %s}}, {name: n2, with: {configure: %s}}]}
stages:
  - {name: configure, action: maas.configure, targets: all, %s}
  - {name: deploy, action: maas.deploy, targets: all, %s}`, c.first, c.second, c.configure, c.deploy))
		assert.Equal(t, c.barrier, p.Stages[0].Barrier, name)
	}
}

func TestConfigureInsideABlock(t *testing.T) {
	const (
		targets = `
targets: {all: [{name: n1, with: {configure: {interface: {ip: 192.0.2.11}}}}, n2]}
stages:
`
		configure = "{name: configure, action: maas.configure}"
		together  = targets + "- {name: roll, targets: all, stages: [" + configure + ", {name: deploy, action: maas.deploy}], %s}"
		apart     = targets + "- {name: roll, targets: all, stages: [" + configure + "], %s}\n" +
			"- {name: later, targets: all, stages: [{name: deploy, action: maas.deploy}]}"
	)
	for _, keys := range []string{"", "barrier: true"} { // a block's barrier would come after the deployment
		assert.Contains(t, refusal(t, fmt.Sprintf(together, keys)), "plan.yaml:4: stage configure must end for every target")
	}
	assert.False(t, parse(t, fmt.Sprintf(together, "barrier: false")).Stages[0].Barrier)

	p := parse(t, fmt.Sprintf(apart, ""))
	assert.True(t, p.Stages[0].Barrier, "the block becomes the barrier")
	assert.False(t, p.Stages[1].Barrier, "there are no gates inside a block")
	assert.False(t, parse(t, fmt.Sprintf(apart, "barrier: false")).Stages[0].Barrier)
}
