package modelplan_test

import (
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
