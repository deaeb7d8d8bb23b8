package bridge

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
)

func listings(byHypervisor map[string][]api.Found) salt.Answers[[]api.Found] {
	return salt.Answers[[]api.Found]{Values: byHypervisor}
}

func TestAHypervisorSpeaksForItselfUnlessItIsSilent(t *testing.T) {
	a1, b2 := api.Found{Name: "a", Parent: "kvm1"}, api.Found{Name: "b", Parent: "kvm2"}
	c3 := api.Found{Name: "c", Parent: "kvm3"}
	found, err := providedVMs([]string{"kvm1", "kvm2", "kvm3"},
		listings(map[string][]api.Found{"kvm1": {a1, b2, c3}, "kvm2": nil}))
	require.NoError(t, err)
	assert.Equal(t, []api.Found{a1, c3}, found)

	_, err = providedVMs([]string{"kvm1", "kvm2"}, listings(map[string][]api.Found{"kvm1": {a1}}))
	assert.ErrorContains(t, err, "kvm2 does not answer")
	_, err = providedVMs([]string{"kvm1", "kvm2"},
		listings(map[string][]api.Found{"kvm1": {a1}, "kvm2": {{Name: "a", Parent: "kvm2"}}}))
	assert.ErrorContains(t, err, "both kvm1 and kvm2 provide a")
}
