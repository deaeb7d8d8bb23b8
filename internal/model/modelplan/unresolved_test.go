package modelplan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modelplan"
)

const (
	config      = "nodes/cfg01.dc1.example.yml"
	badValue    = "parameters: {motd: '${gone}'}\n"
	mayBeShort  = "plan may be incomplete"
	allMachines = "kvm01 kvm02 cmp001"
)

// node returns an edit that creates a node's file.
func node(name, text string) edit { return edit{file: "nodes/" + name + ".yml", new: text} }

func TestASpareThatDoesNotResolveIsLeftOutWithItsCause(t *testing.T) {
	g := generate(t, edit{file: "classes/spare.yml", new: badValue}, node("spare01.dc1.example", "classes: [spare]"),
		edit{file: nodes, new: "        spare: {name: spare02, domain: dc1.example, classes: [spare]}\n"})
	assert.Equal(t, generate(t).text, g.text)
	assert.Regexp(t, `left out.*spare.yml:1: motd: cannot resolve \${gone}\): spare01.dc1.example, spare02.dc1.example`,
		g.warnings)
	assert.False(t, g.incomplete, "all of its classes could be read, and none describes a host")
}

func TestANodeThatCannotBeReadMayHideHosts(t *testing.T) {
	for _, text := range []string{"classes: [gone]", "classes: [", "parameters: {maas: '${gone}'}", "classes: ['${gone}']"} {
		g := generate(t, node("mas01.dc1.example", text))
		assert.Equal(t, allMachines, g.names(g.stage("enlist").Targets), text)
		assert.True(t, g.incomplete, text)
		assert.Regexp(t, mayBeShort+".*machines, VMs.*: mas01.dc1.example", g.warnings, text)
		assert.Regexp(t, "# This "+mayBeShort+".*\n#.*mas01.dc1.example", g.text, text)
	}
}

func TestAHostThatDoesNotResolveStaysInThePlan(t *testing.T) {
	g := generate(t, node("cmp001.dc1.example", badValue), node("ctl01.dc1.example", badValue),
		edit{machines, "domain: ${_param:cluster_domain}", "domain: maas"})
	assert.Equal(t, allMachines, g.names(g.stage("enlist").Targets))
	assert.Equal(t, "ctl01 ctl02 dbs01 dbs02", g.names(g.stage("vms").Targets))
	assert.Regexp(t, `in the plan, but Salt will have no pillar.*cannot resolve.*: ctl01.dc1.example`, g.warnings)
	assert.NotContains(t, g.warnings, "no node in the model")
}

func TestANodeThatThePlanNeedsMustResolve(t *testing.T) {
	const hypervisor = "classes: [role.hypervisor]\n" + badValue
	for want, edits := range map[string][]edit{
		"kvm02.dc1.example, which builds VMs (ctl02.dc1.example, dbs02.dc1.example)": {node("kvm02.dc1.example", "classes: [")},
		"kvm01.dc1.example, which builds VMs (ctl01.dc1.example, dbs01.dc1.example)": {
			node("kvm01.dc1.example", hypervisor), node("kvm02.dc1.example", hypervisor)},
		"mas01.dc1.example, which lists MAAS machines (kvm01, kvm02, cmp001)": {
			{config, "  - site.machines\n", ""}, node("mas01.dc1.example", "classes: [gone, site.common, site.machines]")},
		"cfg02.dc1.example, which declares nodes that have no file (kvm09)": {node("cfg02.dc1.example",
			"classes: [gone]\nparameters: {reclass: {storage: {node: {a: {name: kvm09, domain: dc1.example}}}}}")},
		"cfg03.dc1.example, which declares nodes that have no file (osd<<count>>)": {node("cfg03.dc1.example",
			"classes: [gone]\nparameters: {reclass: {storage: {node: {a: {name: osd<<count>>, domain: dc1.example}}}}}")},
	} {
		_, err := modelplan.Generate(example(t, edits...))
		require.ErrorContains(t, err, "the plan needs "+want)
	}
}

func TestOneNodeOfAHighlyAvailableMAASIsEnough(t *testing.T) {
	g := generate(t, node("mas02.dc1.example", "classes: [site.common, site.machines]\n"+badValue))
	assert.Equal(t, allMachines, g.names(g.stage("enlist").Targets))
}

func TestAModelWithNothingThatResolvesSaysWhy(t *testing.T) {
	_, err := modelplan.Generate(example(t, edit{config, "classes:", "classes: ["}))
	require.ErrorContains(t, err, "nothing to bring up")
	require.ErrorContains(t, err, "cfg01.dc1.example.yml")
}
