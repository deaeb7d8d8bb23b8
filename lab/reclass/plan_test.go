package reclass_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/modelplan"
	"github.com/muster-fleet/muster/pkg/plan"
)

const domain = ".baremetal-mcp-ocata-ovs-ha.local"

// ungenerated copies a sample without its generated node files.
func ungenerated(t *testing.T, name string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.CopyFS(dir, os.DirFS(sample(t, name))))
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "nodes", "_generated")))
	return dir
}

func TestPlanOfOPNFVBareMetal(t *testing.T) {
	result, err := modelplan.Generate(sample(t, "opnfv-baremetal"))
	require.NoError(t, err)
	parsed, err := plan.Parse(services.Catalog(), "plan.yaml", result.Plan)
	require.NoError(t, err)

	byParent := map[string]string{}
	for _, target := range parsed.Targets {
		byParent[strings.TrimSuffix(target.Parent, domain)] += strings.Replace(target.Name, domain, " ", 1)
	}
	require.Equal(t, map[string]string{
		"":      "kvm01 kvm02 kvm03 cmp001 cmp002 ",
		"kvm01": "ctl01 dbs01 mdb01 msg01 prx01 ",
		"kvm02": "ctl02 dbs02 mdb02 msg02 prx02 ",
		"kvm03": "ctl03 dbs03 mdb03 msg03 ",
	}, byParent)

	text := string(result.Plan)
	require.NotContains(t, text, "placeholder", "the IPMI password")
	require.Contains(t, text, "nics: [{bridge: br-mgmt}, {bridge: br-ctl}]", "eth0 comes first")
	require.Contains(t, text, "states: [linux.system, linux.network, ntp]", "there is no rsyslog pillar")
	require.Contains(t, text, "master: [192.168.10.100]")
	for _, bystander := range []string{"cfg01", "mas01", "gtw01", "gtw02", "gtw03"} {
		require.Contains(t, result.Warnings[0], bystander+domain)
	}

	same, err := modelplan.Generate(ungenerated(t, "opnfv-baremetal"))
	require.NoError(t, err)
	withGenerate, err := plan.Parse(services.Catalog(), "plan.yaml", same.Plan)
	require.NoError(t, err)
	require.Equal(t, "reclass.generate", withGenerate.Stages[0].Action)
	require.Len(t, withGenerate.Stages, len(parsed.Stages)+1)
	require.Subset(t, withGenerate.Targets, parsed.Targets)
}

func TestDeclaredNodesHaveTheDataOfTheirGeneratedFiles(t *testing.T) {
	for name, nodes := range map[string]int{"opnfv-baremetal": 24, "opnfv-virtual": 7} {
		model, err := modelplan.Open(ungenerated(t, name))
		require.NoError(t, err)
		for _, file := range glob(t, nodes, sample(t, name), "expected", "*.json.gz") {
			var want struct{ Parameters json.RawMessage }
			require.NoError(t, json.Unmarshal(read(t, file), &want))
			parameters, err := model.Value(strings.TrimSuffix(filepath.Base(file), ".json.gz"), nil)
			require.NoError(t, err)
			got, err := json.Marshal(parameters)
			require.NoError(t, err)
			require.JSONEq(t, string(want.Parameters), string(got), file)
		}
	}
}
