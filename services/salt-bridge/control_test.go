package saltbridge_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// vmsOf sets web1's pillar, and returns the VMs that the bridge finds in it.
func (s *site) vmsOf(t *testing.T, pillar string) ([]api.Found, error) {
	var decoded map[string]any
	require.NoError(t, json.Unmarshal([]byte(pillar), &decoded))
	s.master.SetPillar("web1", decoded)
	return s.Find(spec.ControlSource.Source(), "web1")
}

func clusters(text string) string { return `{"salt": {"control": {"cluster": ` + text + `}}}` }

func TestPillarsThatListNoVM(t *testing.T) {
	s := start(t, saltsim.Config{})
	for _, pillar := range []string{
		`{}`,
		clusters(`{"c": {"engine": "virt", "domain": "d"}}`),
		clusters(`{"aws": {"engine": "cloud", "node": {"a": {"provider": {"region": "eu"}}}}}`),
		`{"salt": {"control": {"enabled": false,
			"cluster": {"c": {"engine": "virt", "domain": "d", "node": {"a": {"provider": "web1"}}}}}}}`,
	} {
		vms, err := s.vmsOf(t, pillar)
		assert.NoError(t, err, pillar)
		assert.Empty(t, vms, pillar)
	}
}

func TestPillarsThatCannotBeRead(t *testing.T) {
	s := start(t, saltsim.Config{})
	withNodes := func(nodes string) string {
		return clusters(`{"c": {"engine": "virt", "domain": "d", "node": ` + nodes + `}}`)
	}
	for _, c := range []struct{ pillar, want string }{
		{`{"_errors": ["hunter2"]}`, "does not render"},
		{clusters(`"hunter2"`), "salt:control:cluster is not a dict"},
		{clusters(`{"c": {"engine": "**********"}}`), "returns masked values"},
		{clusters(`{"c": {"engine": "virt"}}`), "cluster:c needs a domain"},
		{withNodes(`["hunter2"]`), "cluster:c:node is not a dict"},
		{withNodes(`{"a": {"provider": ["hunter2"]}}`), "node:a has a name or a provider that is not a string"},
		{withNodes(`{"a:b": {"provider": "web1"}}`), "must not contain a colon"},
	} {
		_, err := s.vmsOf(t, c.pillar)
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
