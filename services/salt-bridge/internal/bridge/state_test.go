package bridge

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/salt"
	"github.com/muster-fleet/muster/pkg/worker"
)

func TestAStateThatWasOnlyTestedPassesOnlyACheck(t *testing.T) {
	states, err := salt.Return{Value: []byte(`{"pkg_|-ntp_|-ntp_|-installed": {"result": null}}`)}.States()
	require.NoError(t, err)
	assert.NoError(t, judgeStates(&worker.Task{Check: true}, states, 0))
	assert.ErrorContains(t, judgeStates(&worker.Task{}, states, 0), "ntp (pkg.installed) was only tested")
}
