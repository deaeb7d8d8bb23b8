package action_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
)

func decodeVM(t *testing.T, keys string) (action.VMPresentParams, error) {
	params := action.Params{"memory": json.RawMessage(`"4G"`)}
	require.NoError(t, json.Unmarshal([]byte("{"+keys+"}"), &params))
	return action.VMPresent.Decode(params)
}

func TestVMPresentDefaults(t *testing.T) {
	p, err := decodeVM(t, ``)
	require.NoError(t, err)
	assert.Equal(t, action.VMPresentParams{
		CPU: 1, Memory: 4 * action.GiB,
		Disks: []action.VMDisk{{Name: "system"}}, NICs: []action.VMNIC{{Network: "default", Model: "virtio"}},
	}, p)

	p, err = decodeVM(t, `"nics": []`)
	require.NoError(t, err)
	assert.Empty(t, p.NICs)
}

func TestVMPresentSaysWhatIsWrong(t *testing.T) {
	for keys, want := range map[string]string{
		`"cpu": 0`:                     "cpu: needs a number",
		`"memory": "4096"`:             "not a size with a unit",
		`"image": "file:///noble.img"`: "image: needs an http",
		`"image": "https://me:hunter2@images.example/"`:         "may not hold a user or password",
		`"disks": [{"name": "../x"}]`:                           "disk 1 needs a name",
		`"disks": [{}, {"name": "data"}]`:                       "disk data needs a size",
		`"disks": [{}, {"name": "system", "size": "1G"}]`:       "two disks are named system",
		`"nics": [{"bridge": "a", "network": "b"}]`:             "either a bridge or a network",
		`"nics": [{"bridge": "a", "mac": "01:00:00:00:00:01"}]`: "not a unicast MAC",
		`"cloud_init": {"user_data": [1]}`:                      "text or a map",
		`"minion": {"master": [" "]}`:                           "a master needs a name",
	} {
		_, err := decodeVM(t, keys)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
