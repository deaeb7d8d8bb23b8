package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/cluster"
	"github.com/muster-fleet/muster/pkg/action"
)

func TestNamedUsersAreKeptUntilTheyAreRemoved(t *testing.T) {
	dir, hosts := t.TempDir(), spec("a", "b", "c")
	_, err := cluster.Write(dir, hosts, nil)
	require.NoError(t, err)
	var adding sync.WaitGroup
	for i := range 4 {
		adding.Go(func() { assert.NoError(t, cluster.AddUser(dir, nil, fmt.Sprint("u", i), "ci")) })
	}
	adding.Wait()
	before := read(t, dir)
	require.NoError(t, os.Remove(filepath.Join(dir, "cluster.json"))) // as for a change of hosts
	fresh, err := cluster.Write(dir, hosts, nil)
	require.NoError(t, err)
	assert.Empty(t, fresh)
	for i := range 4 {
		assert.Contains(t, read(t, dir)["nats/users.conf"], fmt.Sprintf("muster.by.ci.u%d.cmd.>", i))
	}

	require.NoError(t, cluster.RemoveUser(dir, nil, "u0"))
	for name, text := range read(t, dir) {
		assert.NotRegexp(t, `["/.]u0[".]`, name+text)
	}
	require.NoError(t, cluster.AddUser(dir, nil, "u0", "ci"))
	after := read(t, dir)
	assert.NotEqual(t, before["users/u0.env"], after["users/u0.env"])
	assert.Equal(t, before["contexts/u1.json"], after["contexts/u1.json"])
}

func TestAUserAndAnOutsideWorkerNeverShareAName(t *testing.T) {
	dir, hosts, workers := t.TempDir(), spec("a", "b", "c"), action.Catalog{{}}
	workers[0].Name, workers[0].Noun = "pdu", "outlet"
	_, err := cluster.Write(dir, hosts, workers)
	require.NoError(t, err)
	require.NoError(t, cluster.AddUser(dir, workers, "alice", "operator"))
	before := read(t, dir)

	assert.ErrorContains(t, cluster.AddUser(dir, workers, "pdu", "ci"), "a user and a worker")
	assert.ErrorContains(t, cluster.AddUser(dir, nil, "pdu", "ci"), "has no such worker")
	workers[0].Name = "alice"
	_, err = cluster.Write(dir, hosts, workers)
	assert.ErrorContains(t, err, "a user and a worker")
	assert.Equal(t, before, read(t, dir))
}
