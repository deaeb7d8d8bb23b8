package maassim_test

import (
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
)

func TestAnInstallationTakesItsTimeAndIsCountedOnce(t *testing.T) {
	clock, deployed := clockwork.NewFakeClock(), make(chan string, 1)
	sim, err := maassim.New(maassim.Config{
		Clock: clock, Deploy: 4 * time.Minute, OnDeployed: func(fqdn string) { deployed <- fqdn },
	})
	require.NoError(t, err)
	defer sim.Close()
	require.NoError(t, sim.Add(maassim.Machine{Name: "kvm01.dc1.example", Status: maas.Ready}))
	require.ErrorContains(t, sim.Add(maassim.Machine{Name: "KVM01.dc2.example"}), "one machine for each short name")
	client, err := maas.NewClient(maas.Config{URL: sim.URL, APIKey: sim.APIKey})
	require.NoError(t, err)
	defer client.Close()

	m, _ := sim.Record("kvm01")
	require.NoError(t, client.Deploy(t.Context(), m.SystemID, maas.Image{}))
	clock.Advance(3*time.Minute - time.Second)
	require.ErrorContains(t, client.Deploy(t.Context(), m.SystemID, maas.Image{}), "in the 'Deploying' state")
	clock.Advance(2*time.Minute + time.Second)
	assert.Equal(t, "kvm01.dc1.example", <-deployed)
	once := maassim.Writes{Deployed: 1}
	assert.Equal(t, maassim.Counts{Writes: once, Refused: once}, sim.Counts("kvm01"))
}
