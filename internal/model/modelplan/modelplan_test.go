package modelplan_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modelplan"
	"github.com/muster-fleet/muster/internal/model/reclass"
	"github.com/muster-fleet/muster/pkg/plan"
)

const (
	machines = "classes/site/machines.yml"
	vms      = "classes/site/vms.yml"
	nodes    = "classes/site/nodes.yml"
)

// edit replaces the first occurrence of old in a file with new. If old is empty, it appends new to the file, which it
// creates if needed.
type edit struct{ file, old, new string }

// example copies the example model to a temporary directory, applies the edits, and returns the directory.
func example(t *testing.T, edits ...edit) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("../../../examples/model")))
	for _, e := range edits {
		data, _ := os.ReadFile(filepath.Join(dir, e.file))
		text := string(data) + e.new
		if e.old != "" {
			require.Contains(t, string(data), e.old)
			text = strings.Replace(string(data), e.old, e.new, 1)
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, e.file), []byte(text), 0o644))
	}
	return dir
}

type generated struct {
	*plan.Plan
	t              *testing.T
	text, warnings string
	incomplete     bool
}

func generate(t *testing.T, edits ...edit) generated {
	t.Helper()
	return generateWith(t, modelplan.Options{}, edits...)
}

func generateWith(t *testing.T, options modelplan.Options, edits ...edit) generated {
	t.Helper()
	result, err := options.Generate(example(t, edits...))
	require.NoError(t, err)
	parsed, err := plan.Parse(services.Catalog(), "plan.yaml", result.Plan)
	require.NoError(t, err)
	return generated{parsed, t, string(result.Plan), strings.Join(result.Warnings, "\n"), result.Incomplete}
}

func (g generated) stage(name string) plan.Stage {
	for _, s := range g.Stages {
		if s.Name == name {
			return s
		}
	}
	require.FailNow(g.t, "no stage "+name)
	return plan.Stage{}
}

func (g generated) names(indexes []int) string {
	var names []string
	for _, i := range indexes {
		names = append(names, strings.TrimSuffix(g.Targets[i].Name, ".dc1.example"))
	}
	return strings.Join(names, " ")
}

// param returns a host's parameter in a stage, as JSON: the host's own value if it has one, else the stage's.
func (g generated) param(host, stage, key string) string {
	for _, target := range g.Targets {
		if own := target.With[stage][key]; own != nil && target.Name == host+".dc1.example" {
			return string(own)
		}
	}
	return string(g.stage(stage).With[key])
}

func TestTheExampleGivesItsPlan(t *testing.T) {
	want, err := os.ReadFile("testdata/example.yaml")
	require.NoError(t, err)
	g := generate(t)
	require.Equal(t, string(want), g.text)
	require.Equal(t, 20*time.Minute, g.stage("ready").Timeout)
	require.Contains(t, g.warnings, "but have no file")
	require.Contains(t, g.warnings, "does not wait for them: cfg01.dc1.example")
}

func TestSecretsBecomeReferences(t *testing.T) {
	edits := []edit{
		{machines, "power_address: 198.51.100.11", "power_address: qemu+ssh://root:hunter2@192.0.2.9/system\n" +
			"            k_g: hunter2"},
		{vms, "engine: virt", "engine: virt\n          cloud_init: {user_data: {runcmd: [hunter2], chpasswd: {a: hunter2}}}"},
		{vms, "size: control", "size: control\n              cloud_init: {user_data: {chpasswd: {b: hunter2}}}"},
	}
	g := generate(t, edits...)
	require.NotContains(t, g.text+g.warnings, "hunter2")
	require.NotContains(t, g.text, "example-only")

	const cluster = "kvm01.dc1.example:salt:control:cluster:internal:"
	require.JSONEq(t, `{"datasource": "configdrive", "user_data": {
		"runcmd": {"model": "`+cluster+`cloud_init:user_data:runcmd"},
		"chpasswd": {"a": {"model": "`+cluster+`cloud_init:user_data:chpasswd:a"},
		             "b": {"model": "`+cluster+`node:ctl01:cloud_init:user_data:chpasswd:b"}}}}`,
		g.param("ctl01", "vms", "cloud_init"))

	model, err := modelplan.Open(example(t, edits...))
	require.NoError(t, err)
	for _, rest := range strings.Split(g.text, "{model: '")[1:] {
		ref, _, _ := strings.Cut(rest, "'")
		path := strings.Split(ref, ":")
		value, err := model.Value(path[0], path[1:])
		require.NoError(t, err)
		data, _ := json.Marshal(value)
		require.Regexp(t, "hunter2|example-only", string(data))
	}
}

func TestVMsOfEveryClusterAreBuiltByTheirProviderOnly(t *testing.T) {
	g := generate(t, edit{vms, "      cluster:\n", `      cluster:
        cloud: {engine: cloud, domain: dc1.example, node: {far01: {provider: kvm01.dc1.example}}}
        second:
          engine: virt
          domain: dc1.example
          node:
            proxy: {name: prx01, provider: kvm02.dc1.example, size: control, seed: false, cpuset: 1-4}
            stray01: {provider: kvm02, size: control}
`})
	require.Equal(t, "ctl01 ctl02 dbs01 dbs02 prx01", g.names(g.stage("vms").Targets))
	require.Empty(t, g.param("prx01", "vms", "minion"))
	require.Contains(t, g.warnings, "their engine is not virt: cloud")
	require.Regexp(t, `VMs are left out.*: stray01.dc1.example`, g.warnings)
	require.Regexp(t, `no image.*: prx01.dc1.example`, g.warnings)
	require.Regexp(t, `no node in the model.*: prx01.dc1.example`, g.warnings)
}

func TestAMapOfNICsGoesByName(t *testing.T) {
	g := generate(t,
		edit{vms, "- {name: eth0, bridge: br-mgmt}",
			"{eth10: {network: c}, eth2: {type: bridge, source: b, model: e1000}, eth0: {bridge: a}}"},
		edit{vms, "size: control", "size: control\n              mac: {eth0: '52:54:00:12:34:56'}"})
	require.JSONEq(t, `[{"bridge": "a", "mac": "52:54:00:12:34:56"}, {"bridge": "b", "model": "e1000"}, {"network": "c"}]`,
		g.param("ctl01", "vms", "nics"))
}

func TestAListOfNICsKeepsItsOrderInEitherForm(t *testing.T) {
	g := generate(t,
		edit{vms, "- {name: eth0, bridge: br-mgmt}",
			"[{eth1: {bridge: a}}, {eth0: {source: b}}, {name: eth2, model: e1000}, {eth3: {}}]"},
		edit{vms, "size: control", "size: control\n              mac: {eth0: '52:54:00:12:34:56'}"})
	require.JSONEq(t, `[{"bridge": "a"}, {"bridge": "b", "mac": "52:54:00:12:34:56"}, {"bridge": "br0", "model": "e1000"},
		{"bridge": "br0"}]`, g.param("ctl01", "vms", "nics"))
	require.NotContains(t, g.warnings, "does not apply")
}

func TestANodeFileWinsOverItsDeclaration(t *testing.T) {
	g := generate(t, edit{file: "nodes/kvm02.dc1.example.yml",
		new: "classes: [role.hypervisor]\nparameters: {_param: {single_address: 192.0.2.99}, rsyslog: {client: {}}}"})
	require.Equal(t, "192.0.2.99", g.Targets[2].Address)
	require.Equal(t, `["linux.system","linux.network","ntp"]`, g.param("kvm01", "system", "states"))
	require.Equal(t, `["linux.system","linux.network","ntp","rsyslog"]`, g.param("kvm02", "system", "states"))
}

func TestAnIgnoredMachineIsOnlyEnlisted(t *testing.T) {
	g := generate(t, edit{machines, "      machines:", "      ignore_machines: [kvm02]\n      machines:"})
	require.Empty(t, g.stage("enlist").Ignored)
	require.Equal(t, "kvm02", g.names(g.stage("deploy").Ignored))
	require.Equal(t, "ctl02 dbs02", g.names(g.stage("vms").Ignored))
}

func TestTheConfigNodeMayBeAHostToo(t *testing.T) {
	g := generate(t, edit{machines, "        cmp001:", "        cfg01:"})
	require.Equal(t, g.stage("generate").Targets, g.stage("last-refresh").Targets[:1])
}

func TestHypervisorsNeedNoMAAS(t *testing.T) {
	g := generate(t, edit{machines, "enabled: true", "enabled: false"},
		edit{"nodes/cfg01.dc1.example.yml", "auto_accept", "preseed"})
	require.Equal(t, "registered", g.Stages[1].Name)
	require.Equal(t, "kvm01 kvm02", g.names(g.Stages[1].Targets))
	require.Contains(t, g.warnings, "must be running already: kvm01")
	require.Contains(t, g.warnings, "the plan accepts no minion keys")
}

func TestMachinesAreNamedAsTheirNodes(t *testing.T) {
	g := generate(t, edit{machines, "domain: ${_param:cluster_domain}", "domain: maas"})
	require.Equal(t, "kvm01 kvm02 cmp001", g.names(g.stage("enlist").Targets))
}

func TestFaultsNameTheNodeAndKey(t *testing.T) {
	for want, e := range map[string]edit{
		"machines:kvm01:pxe_interface_mac: must be text; quote it":  {machines, `"00:00:5e:00:53:11"`, "52:54:00:12:34:56"},
		"machines:kvm01: pxe_interface_mac: \"zz\" is not a MAC":    {machines, `"00:00:5e:00:53:11"`, "zz"},
		"node cfg01.dc1.example: maas:region:timeout:ready: must":   {machines, "1200", "soon"},
		`node:ctl01:size: salt:control:size has no "huge"`:          {vms, "size: control", "size: huge"},
		"salt:control:size:control:ram: is missing":                 {vms, "ram: 8192,", ""},
		"cmp001.dc1.example is described twice":                     {vms, "ctl01:", "cmp001:"},
		"vms.yml:19: salt:control:cluster:internal:node:ctl01:size": {vms, "size: control", "size: ${gone}"},
		`"../x1.dc1.example" is not a valid node name`:              {nodes, "kvm<<count>>", "../x1"},
		"r: has 1 addresses for 2 nodes":                            {nodes, "digits: 2", "ip_ranges: {r: '::1-::1'}"},
	} {
		_, err := modelplan.Generate(example(t, e))
		require.ErrorContains(t, err, want)
	}
	_, err := modelplan.Generate(example(t, edit{"nodes/cfg01.dc1.example.yml", "  - site.machines\n  - site.nodes\n", ""}))
	require.ErrorContains(t, err, "nothing to bring up")
}

func TestDeclaredNodes(t *testing.T) {
	model, err := modelplan.Open(example(t, edit{file: "nodes/broken.yml", new: "classes: [gone]"}, edit{file: nodes, new: `
        storage:
          name: osd<<count>>
          domain: dc1.example
          params: {mode: "0644", key_8: eight}
          repeat:
            count: 3
            start: 9
            digits: 3
            ip_ranges: {a: "192.0.2.254-192.0.2.255,198.51.100.1-198.51.100.9"}
            network_ranges: {b: 10.0.255.0/24-10.1.9.0/24}
            params:
              both: {value: <<a>> <<b>>}
              chosen: {value: key_<<count>>, start: 8, interpolate: true}
          parameters: {_param: {key_9: nine, key_10: ten}}
        more:
          name: osd011
          domain: dc1.example
          classes: [site.common]
`}))
	require.NoError(t, err)
	for ref, want := range map[string]string{
		"osd009.dc1.example:_param:mode":           "0644",
		"osd009.dc1.example:_param:both":           "192.0.2.254 10.0.255.1",
		"osd011.dc1.example:_param:both":           "198.51.100.1 10.1.1.1",
		"osd010.dc1.example:_param:chosen":         "nine",
		"osd010.dc1.example:linux:system:name":     "osd010",
		"osd011.dc1.example:ntp:client:strata:0":   "192.0.2.1",
		"kvm02.dc1.example:_param:single_address":  "192.0.2.12",
		"cfg01.dc1.example:maas:region:domain":     "dc1.example",
		"cmp001.dc1.example:linux:system:cluster":  "default",
		"cmp001.dc1.example:_reclass_:name:short":  "cmp001",
		"cmp001.dc1.example:_param:single_address": "192.0.2.31",
	} {
		path := strings.Split(ref, ":")
		value, err := model.Value(path[0], path[1:])
		require.NoError(t, err, ref)
		require.Equal(t, want, value, ref)
	}
	_, err = model.Value("osd012.dc1.example", []string{"linux"})
	require.ErrorContains(t, err, "class gone not found")
	require.NotErrorIs(t, err, reclass.ErrNoNode, "the broken node might declare it")
}
