package bridge

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

func listing(t *testing.T, text string) ([]api.Found, error) {
	var pillar map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(text), &pillar))
	return listedVMs(pillar)
}

func TestPillarsThatListNoVM(t *testing.T) {
	for _, text := range []string{
		`{"salt:control:cluster": "", "_errors": ""}`,
		`{"salt:control:cluster": {"aws": {"engine": "cloud", "node": {"a": {"provider": {"region": "eu"}}}}}}`,
		`{"salt:control:enabled": false, "salt:control:cluster": {"c": {"engine": "virt", "domain": "d", "node": {"a": {}}}}}`,
	} {
		vms, err := listing(t, text)
		assert.NoError(t, err, text)
		assert.Empty(t, vms, text)
	}
}

func TestPillarsThatCannotBeRead(t *testing.T) {
	for text, want := range map[string]string{
		`{"_errors": ["hunter2"]}`:                                  "does not render",
		`{"salt:control:cluster": "hunter2"}`:                       "is not a map",
		`{"salt:control:cluster": {"c": {"engine": "**********"}}}`: "masks",
		`{"salt:control:cluster": {"c": {"engine": "virt"}}}`:       "cluster:c needs a domain",

		`{"salt:control:cluster": {"c": {"engine": "virt", "domain": "d", "node": ["hunter2"]}}}`: "cluster:c needs",
	} {
		_, err := listing(t, text)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAHypervisorSpeaksForItselfUnlessItIsSilent(t *testing.T) {
	a1, b2 := api.Found{Name: "a", Parent: "kvm1"}, api.Found{Name: "b", Parent: "kvm2"}
	c3 := api.Found{Name: "c", Parent: "kvm3"}
	found, err := providedVMs([]string{"kvm1", "kvm2", "kvm3"}, map[string][]api.Found{"kvm1": {a1, b2, c3}, "kvm2": nil})
	require.NoError(t, err)
	assert.Equal(t, []api.Found{a1, c3}, found)

	_, err = providedVMs([]string{"kvm1", "kvm2"}, map[string][]api.Found{"kvm1": {a1}})
	assert.ErrorContains(t, err, "kvm2 does not answer")
	_, err = providedVMs([]string{"kvm1", "kvm2"}, map[string][]api.Found{"kvm1": {a1}, "kvm2": {{Name: "a", Parent: "kvm2"}}})
	assert.ErrorContains(t, err, "both kvm1 and kvm2 provide a")
}
