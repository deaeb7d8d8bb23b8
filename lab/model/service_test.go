package model_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
)

func TestTheServiceWithTheNATSCLIAndAKill(t *testing.T) {
	t.Parallel()
	dir := newModel(t, map[string]string{"classes/compute.yml": "", "nodes/cfg.yml": `
parameters:
  reclass:
    storage:
      class_mapping:
        all: {node_class: {value: [compute]}, node_param: {address: {value_template: <<ip>>}}}
`})
	sh := musterlab.NewShell(t, "NATS_URL="+musterlab.StartNATS(t, 1).URL, "MUSTER_MODEL="+dir,
		"MUSTER_RECLASS_CLASSIFY=true", "MUSTER_ALLOW_MODEL=a.example")
	sh.Start("muster-coordinator").Await(t, `"active"`)
	events := sh.Start("nats", "sub", "muster.event.model.>")
	events.Await(t, "Subscribing")
	service := sh.Start("muster-reclass")

	// Edits are idempotent, so each request is retried until the service is up and answers it.
	request := func(what, body, want string) {
		t.Helper()
		require.Eventually(t, func() bool {
			return strings.Contains(sh.Run("nats", "request", "muster.api.reclass."+what, body).Out, want)
		}, 2*time.Minute, 20*time.Millisecond, "%s does not answer %s", what, want)
	}
	request("node_present", `{"name": "a.example", "parameters": {"mode": "0644"}}`, `"result":true`)
	request("node", `{"name": "a.example"}`, `"mode":"0644"`)
	request("node_absent", `{"name": "../cfg"}`, `"code":"bad_request"`)
	request("cluster_meta_present", `{"name": "k", "value": 1, "check": true}`, `"result":null`)
	events.Await(t, "muster.event.model.node.a.example")
	assert.Equal(t, "Cluster metadata entry k has been created", edit(t, sh, "cluster-meta-present", "k", "1").Comment)
	events.Await(t, "muster.event.model.cluster_meta.k")

	service.Kill()
	for _, ask := range []string{"classify.gone", "classify.cmp1.example", "declassify.gone"} {
		const body = `{"data": {"node_data": {"ip": "192.0.2.1"}}}`
		require.Zero(t, sh.Run("nats", "pub", "-J", "muster.event.minion."+ask, body).Code)
	}
	sh.Start("muster-reclass") // the new process waits for the old one's lease to expire
	events.Await(t, "muster.event.model.declassified.gone")
	assert.Equal(t, map[string]any{"address": "192.0.2.1"}, debian(t, dir)["cmp1.example"]["_param"])
	assert.NoFileExists(t, filepath.Join(dir, "nodes/_generated/gone.yml"))
}
