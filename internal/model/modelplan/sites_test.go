package modelplan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modelplan"
)

// south is a second site. It has a MAAS of its own, and declares a machine with the same short name as one in dc1.
var south = node("cfg01.south.example", `parameters:
  _param: {cluster_name: dc2}
  maas: {region: {machines: {cmp001: {pxe_interface_mac: "00:00:5e:00:53:99"}}}}
  reclass: {storage: {node: {a: {name: cmp001, domain: south.example}}}}
`)

func TestOneOfSeveralSitesMustBePicked(t *testing.T) {
	_, err := modelplan.Generate(example(t, south))
	require.ErrorContains(t, err, "several sites with machines or VMs (dc1, dc2); pick one with --site")

	for _, site := range []string{"dc2", "DC2", "south.example"} {
		g := generateWith(t, modelplan.Options{Site: site}, south)
		assert.Equal(t, "cmp001.south.example", g.names(g.stage("enlist").Targets))
		assert.Len(t, g.Targets, 2)
		assert.Equal(t, `["cfg01.south.example"]`, g.param("", "generate", "declared_by"))
		assert.NotContains(t, g.text+g.warnings, "dc1")
	}
	assert.Equal(t, generate(t).Targets, generateWith(t, modelplan.Options{Site: "dc1"}, south).Targets)

	for _, site := range []string{"dc3", "dc1,dc3", "dc1,"} {
		_, err = modelplan.Options{Site: site}.Generate(example(t, south))
		require.ErrorIs(t, err, modelplan.ErrNoSite)
		require.ErrorContains(t, err, "the model has: dc1, dc2")
	}
}

func TestABrokenSiteStillCountsAndSpoilsNoOther(t *testing.T) {
	edits := []edit{south, {file: south.file, new: "classes: [gone]\n"}}
	_, err := modelplan.Generate(example(t, edits...))
	require.ErrorContains(t, err, "several sites")
	_, err = modelplan.Options{Site: "dc2"}.Generate(example(t, edits...))
	require.ErrorContains(t, err, "the plan needs cfg01.south.example")

	g := generateWith(t, modelplan.Options{Site: "dc1"}, edits...)
	assert.Regexp(t, `outside the site do not resolve .*class gone not found.*: cfg01.south.example`, g.warnings)
	assert.False(t, g.incomplete)
}

func TestANodeOfNoKnownSiteMayBelongToTheChosenOne(t *testing.T) {
	g := generateWith(t, modelplan.Options{Site: "dc1"}, node("mas01.mgmt.example", "classes: ["))
	assert.Regexp(t, mayBeShort+".*: mas01.mgmt.example", g.warnings)
	assert.True(t, g.incomplete)
}

func TestTheOnlySiteWithHostsNeedsNoFlag(t *testing.T) {
	g := generate(t, south, edit{south.file, "region: {", "region: {enabled: false, "})
	assert.Equal(t, generate(t).Targets, g.Targets)
	assert.Equal(t, `["cfg01.dc1.example"]`, g.param("", "generate", "declared_by"))
	assert.Regexp(t, `(?m)the plan is for the site dc1.*: dc2$`, g.warnings)
}

func TestSitesThatShareAMAAS(t *testing.T) {
	edits := []edit{
		{machines, "        cmp001:", "        cmp001.south.example:"},
		node("cmp001.south.example", "parameters: {_param: {cluster_name: dc2}}"),
	}
	g := generateWith(t, modelplan.Options{Site: "dc1"}, edits...)
	assert.Equal(t, "kvm01 kvm02", g.names(g.stage("enlist").Targets))
	assert.Regexp(t, "left out, because their nodes belong to dc2.*: cmp001.south.example", g.warnings)
	for _, site := range []string{"dc1, dc2", ""} {
		g = generateWith(t, modelplan.Options{Site: site}, edits...)
		assert.Equal(t, "kvm01 kvm02 cmp001.south.example", g.names(g.stage("enlist").Targets))
	}
}

func TestAHypervisorWithNoClusterNameIsNeverTakenOrLeftSilently(t *testing.T) {
	far := node("hv01.south.example", "parameters: {salt: {control: {enabled: true, virt_enabled: true}}}")
	g := generate(t, far)
	assert.Equal(t, "kvm01 kvm02 hv01.south.example", g.names(g.stage("libvirt").Targets))
	assert.Regexp(t, "several domains as one site.*: dc1.example, south.example", g.warnings)

	g = generateWith(t, modelplan.Options{Site: "dc1"}, far)
	assert.Equal(t, "kvm01 kvm02", g.names(g.stage("libvirt").Targets))
	assert.Regexp(t, "have no _param:cluster_name.*: hv01.south.example", g.warnings)
}

// southMachine makes cmp001, which dc1's MAAS lists by its short name, a node of dc2.
var southMachine = []edit{
	{nodes, "name: cmp<<count>>", "name: spare<<count>>"},
	node("cmp001.south.example", "parameters: {_param: {cluster_name: dc2}}"),
}

func TestAMachineOfAnotherSiteKeepsItsNodesName(t *testing.T) {
	for _, site := range []string{"", "dc1,dc2"} {
		g := generateWith(t, modelplan.Options{Site: site}, southMachine...)
		assert.Equal(t, "kvm01 kvm02 cmp001.south.example", g.names(g.stage("enlist").Targets))
		assert.NotContains(t, g.warnings, "found no machines")
	}
	g := generateWith(t, modelplan.Options{Site: "dc1"}, southMachine...)
	assert.Equal(t, "kvm01 kvm02", g.names(g.stage("enlist").Targets))
	assert.Regexp(t, "left out, because their nodes belong to dc2.*: cmp001.south.example", g.warnings)

	// With a MAAS of its own, dc2's cmp001 is another machine.
	g = generateWith(t, modelplan.Options{Site: "dc1"}, append(southMachine, south)...)
	assert.Equal(t, allMachines, g.names(g.stage("enlist").Targets))
}

func TestHostsThatAnotherSiteBuildsAreNamed(t *testing.T) {
	edits := slices.Concat(southMachine, []edit{
		{machines, "", "        hv01: {pxe_interface_mac: '00:00:5e:00:53:77'}\n"},
		node("hv01.south.example", "parameters: {_param: {cluster_name: dc2}, salt: {control: {enabled: 1, virt_enabled: 1}}}"),
		node("ctl01.dc1.example", "parameters: {_param: {cluster_name: dc2}}"),
	})
	g := generateWith(t, modelplan.Options{Site: "dc2"}, edits...)
	assert.Regexp(t, "does not build these machines and VMs, because the MAAS or a hypervisor of dc1 does.*: "+
		"cmp001.south.example, ctl01.dc1.example, hv01.south.example", g.warnings)
	assert.NotContains(t, g.warnings, "neither MAAS machines nor VMs")
	assert.NotContains(t, g.warnings, "not in maas:region:machines")

	g = generateWith(t, modelplan.Options{Site: "dc1"}, edits...)
	assert.Regexp(t, "these VMs belong to dc2, but are in the plan.*: ctl01.dc1.example", g.warnings)
}

func TestABrokenNodeStaysInItsSiteIfAnotherSiteDeclaresIt(t *testing.T) {
	for _, domain := range []string{"south.example", "dc1.example"} {
		edits := []edit{
			{file: "classes/south.yml", new: `parameters:
  _param: {cluster_name: dc2}
  salt: {control: {enabled: true, virt_enabled: true, cluster: {c: {engine: virt, domain: ` + domain + `,
    node: {web01: {provider: hv02.` + domain + `}}}}}}`},
			node("hv01."+domain, "classes: [south]"),
			{file: nodes, new: "        hv: {name: hv02, domain: " + domain + ", classes: [south, gone]}\n"},
		}
		_, err := modelplan.Options{Site: "dc2"}.Generate(example(t, edits...))
		require.ErrorContains(t, err, "the plan needs hv02."+domain)
		g := generateWith(t, modelplan.Options{Site: "dc1"}, edits...)
		assert.Regexp(t, "outside the site do not resolve.*: hv02."+domain, g.warnings)
	}
}

func TestThePlanSaysWhoseFilesItMayRewrite(t *testing.T) {
	g := generateWith(t, modelplan.Options{Site: "dc1"},
		edit{file: nodes, new: "        web: {name: web01, domain: south.example, params: {cluster_name: dc2}}\n"},
		node("web01.south.example", "parameters: {_param: {cluster_name: dc2}}"))
	assert.Regexp(t, "generate also writes or updates the generated node files of these other sites: dc2", g.warnings)
}
