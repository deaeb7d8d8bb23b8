package cluster_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/wire/trytext"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestOutputTextCrossesAClusterAndIsInItsBackup(t *testing.T) {
	t.Parallel()
	master, err := saltsim.New(saltsim.Config{State: time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(master.Close)
	master.Add("db01")
	from := newSite(t, "MUSTER_SALT_URL="+master.URL, "MUSTER_SALT_EAUTH="+master.EAuth,
		"MUSTER_SALT_USERNAME="+master.Username, "MUSTER_SALT_PASSWORD="+master.Password)
	coordinator, bridge := from.start("coordinator"), from.start("salt-bridge")
	bridge.Await(t, `"active"`)
	from.must("ci", "muster", "run", "--id", "job",
		from.sh.File("targets: {all: [db01]}\nstages: [{name: apply, action: salt.state, targets: all, with: {states: db}}]"))
	assert.Contains(t, from.must("ci", "muster", "logs", "job", "db01"), "[changed] db (pkg.installed)")
	assert.Contains(t, from.as("viewer").Run("muster", "logs", "job", "db01").Err, "may not read output text")

	t.Log("the largest text passes between accounts and servers")
	admin, err := jetstream.New(from.Connect("admin"))
	require.NoError(t, err)
	stream, err := admin.Stream(t.Context(), api.StreamText)
	require.NoError(t, err)
	assert.Equal(t, 3, stream.CachedInfo().Config.Replicas)
	large, _, err := trytext.Next(t.Context(), stream, trytext.Subject("*", "job", "*", "*", ">"), 0)
	require.NoError(t, err)
	large.ID, large.Cut, large.Content = "large", true, strings.Repeat("x", api.MaxText)
	worker, err := jetstream.New(from.Connect("salt-bridge"))
	require.NoError(t, err)
	require.NoError(t, trytext.Put(t.Context(), worker, large))
	before := from.must("operator", "muster", "logs", "job", "db01")
	assert.True(t, strings.HasSuffix(before, "of a try is kept.)\n"+large.Content+"\n"))

	backup := filepath.Join(t.TempDir(), "backup")
	stop(t, coordinator)
	from.must("admin", "nats", "backup", "account", "--force", "--no-consumers", backup)
	bridge.Kill()
	for _, node := range from.Nodes {
		node.Kill()
	}
	to := newSite(t)
	to.must("admin", "nats", "backup", "restore", "account", backup)
	to.start("coordinator")
	assert.True(t, before == to.must("operator", "muster", "logs", "job", "db01"), "the restored text differs")
}
