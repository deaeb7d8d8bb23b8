package bridge

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

func TestAStateThatWasOnlyTestedPassesOnlyACheck(t *testing.T) {
	states, err := salt.Return{Value: []byte(`{"pkg_|-ntp_|-ntp_|-installed": {"result": null}}`)}.States()
	require.NoError(t, err)
	_, err = judgeStates(&worker.Task{Check: true}, spec.StateParams{}, states, 0)
	assert.NoError(t, err)
	_, err = judgeStates(&worker.Task{}, spec.StateParams{}, states, 0)
	assert.ErrorContains(t, err, "ntp (pkg.installed) was only tested")
}
