package reclass_test

import (
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/reclass"
)

func TestAModelIsRead(t *testing.T) {
	dir := t.TempDir()
	_, err := reclass.Open(dir)
	require.ErrorContains(t, err, "not a reclass model")

	require.NoError(t, os.CopyFS(dir, fstest.MapFS{
		"classes/ntp.yml": {Data: []byte("parameters: {ntp: {server: 'ntp.${domain}'}}")},
		"nodes/ctl01.yml": {Data: []byte("classes: [ntp]\nparameters: {domain: dc1.example}")},
	}))
	model, err := reclass.Open(dir)
	require.NoError(t, err)
	require.Equal(t, []string{"ctl01"}, model.Nodes())

	node, err := model.Node("ctl01")
	require.NoError(t, err)
	ntp, _ := node.Parameters.Get("ntp")
	server, _ := ntp.(*reclass.Map).Get("server")
	require.Equal(t, "ntp.dc1.example", server)

	nodes, err := model.Inventory()
	require.NoError(t, err)
	require.Equal(t, []*reclass.Node{node}, nodes)
	_, err = model.Node("ctl02")
	require.ErrorIs(t, err, reclass.ErrNoNode)
}
