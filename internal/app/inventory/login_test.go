package inventory_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/inventory"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

func TestTheLoginIsReadOnlyForAStageThatNeedsIt(t *testing.T) {
	login := func(vars string, stage plan.Stage) (api.Login, []string, error) {
		path := t.TempDir() + "/hosts"
		require.NoError(t, os.WriteFile(path, []byte("web1 "+vars+"\n[all:vars]\nansible_user=site\n"), 0o600))
		inv, err := inventory.Load(path)
		require.NoError(t, err)
		found, err := inv.Find(plan.InventoryQuery{Group: "all"}, []plan.Stage{stage})
		if err != nil {
			return api.Login{}, nil, err
		}
		return found[0].Login, inv.Warnings, nil
	}
	run := plan.Stage{Action: "ssh.run"}
	for vars, want := range map[string]api.Login{
		"":                                       {User: "site"},
		"ansible_user=own ansible_port=2222":     {User: "own", Port: 2222},
		"ansible_ssh_user=old ansible_user=new ": {User: "old"},
	} {
		got, warnings, err := login(vars, run)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Empty(t, warnings)
	}
	const template = `ansible_user="{{ who }}"`
	for vars, want := range map[string]string{template: "hosts:1", "ansible_port=ssh": "from 1 to 65535"} {
		_, _, err := login(vars, run)
		assert.ErrorContains(t, err, want)
	}
	run.With = action.Params{"user": []byte(`"x"`)}
	for _, stage := range []plan.Stage{{Action: "port.wait"}, run} {
		got, _, err := login(template, stage)
		require.NoError(t, err)
		assert.Zero(t, got)
	}
	_, warnings, _ := login("ansible_ssh_common_args=-Jbastion", run)
	assert.Len(t, warnings, 1)
}
