package cli_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/app/cli"
)

// withoutCluster runs muster with a kubeconfig that does not exist. The lab has the tests against a cluster.
func withoutCluster(t *testing.T, args string) (code int, said string) {
	env := map[string]string{"MUSTER_DATA": t.TempDir(), "KUBECONFIG": t.TempDir() + "/none"}
	var out, progress bytes.Buffer
	streams := cli.IO{Out: &out, Err: &progress, LookupEnv: lookUpIn(env)}
	code = cli.Run(t.Context(), strings.Fields(args), streams)
	return code, out.String() + progress.String()
}

func TestWaitK8sRefusesWhatItCannotMean(t *testing.T) {
	for args, want := range map[string]string{
		"pods web -l app=web":                      "names do not go with --selector",
		"pod/web db":                               "write KIND NAME... or KIND/NAME...",
		"pod/shop/web":                             "with the namespace under -n",
		"pods --min-ready 0":                       "at least 1",
		"pods --min-ready 1 -A":                    "does not go with --all-namespaces",
		"pods -n shop -A":                          "cannot be used with all_namespaces",
		"pod/web --state gone":                     "not present, exists or absent",
		"pod/web --condition Ready=maybe":          "not True, False or Unknown",
		"pod/web --condition Ready --state absent": "cannot be used with state: absent",
		"pod/web --ready-if-exists pod/":           "is not kind, kind/name or kind/namespace/name",
		"nodes cmp[1:3] --condition Ready=false":   "/none does not exist",
	} {
		code, said := withoutCluster(t, "wait k8s "+args)
		assert.Equal(t, 2, code, args)
		assert.Contains(t, said, want, args)
	}
}

func TestTheKubernetesExampleCanBeRehearsed(t *testing.T) {
	for flags, want := range map[string]int{"": 0, "--fail cmp03": 3, "--fail deployment/shop/web:rollout": 1} {
		code, said := withoutCluster(t, "rehearse ../../../examples/kubernetes/plan.yaml "+flags)
		assert.Equal(t, want, code, said)
	}
}

func TestTheNodeMaintenanceExampleCanBeRehearsed(t *testing.T) {
	const rehearse = "rehearse ../../../examples/node-maintenance.yaml "
	code, said := withoutCluster(t, rehearse)
	assert.Zero(t, code, said)
	assert.Contains(t, said, "Kubernetes nodes: no real pod")

	code, said = withoutCluster(t, rehearse+"--fail cmp04:drain")
	assert.Equal(t, 1, code, said)
	assert.Contains(t, said, "a simulated disruption budget allows no eviction")
}
