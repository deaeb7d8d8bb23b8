package chaos_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestAKilledRunIsResumedAfterItsDeadlines(t *testing.T) {
	t.Parallel()
	const timeout = 12 * time.Second
	region, err := maassim.New(maassim.Config{Deploy: 4 * time.Second})
	require.NoError(t, err)
	t.Cleanup(region.Close)
	machines := []string{"done.lab", "meanwhile.lab", "dead.lab", "later.lab"}
	for _, name := range machines {
		require.NoError(t, region.Add(maassim.Machine{Name: name, Status: maas.Ready}))
	}
	region.Inject("dead.lab", maassim.HangDeploying, maassim.Always)
	sh := musterlab.NewShell(t, "MUSTER_MAAS_URL="+region.URL, "MUSTER_MAAS_API_KEY="+region.APIKey, "MUSTER_GRACE=5s")
	plan := sh.File(`
targets: {all: [done.lab, meanwhile.lab, dead.lab, later.lab]}
stages: [{name: deploy, action: maas.deploy, targets: all, serial: [1, 3],
  concurrency: 2, timeout: ` + timeout.String() + `}]`)

	run := sh.Start("muster", "run", plan, "--id", "job")
	require.Eventually(t, func() bool {
		return region.Counts("meanwhile.lab").Deployed > 0 && region.Counts("dead.lab").Deployed > 0
	}, time.Minute, 10*time.Millisecond)
	run.Kill()
	before, _ := sh.Report("status", "job")
	require.True(t, before.Interrupted)
	require.Equal(t, 2, before.Stages[0].Running)
	<-time.After(timeout + 6*time.Second) // wait until the deadlines and MUSTER_GRACE have passed

	after, code := sh.Report("resume", "job")
	assert.Equal(t, 3, code)
	rows := musterlab.Rows(after)
	assert.Equal(t, musterlab.Rows(before)["deploy done.lab"], rows["deploy done.lab"])
	assert.Equal(t, api.Succeeded, rows["deploy meanwhile.lab"].Status)
	assert.Equal(t, api.Succeeded, rows["deploy later.lab"].Status)
	assert.Equal(t, api.ReasonTimeout, rows["deploy dead.lab"].Reason)
	for _, name := range machines {
		assert.Equal(t, maassim.Counts{Writes: maassim.Writes{Deployed: 1}}, region.Counts(name), name)
	}
}
