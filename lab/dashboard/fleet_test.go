package dashboard_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

const fleetPlan = `
targets: {all: [kvm01, plain]}
stages: [{name: s, action: event.wait, targets: all, with: {event: e}}]`

// newRegion returns a simulated MAAS with the machines kvm01 and kvm02, and the settings with which muster uses it.
func newRegion(t *testing.T) (*maassim.MAAS, []string) {
	region, err := maassim.New(maassim.Config{})
	require.NoError(t, err)
	t.Cleanup(region.Close)
	for _, name := range []string{"kvm01", "kvm02"} {
		require.NoError(t, region.Add(maassim.Machine{Name: name, Status: maas.Deployed}))
	}
	return region, []string{
		"MUSTER_MAAS_URL=" + region.URL, "MUSTER_MAAS_API_KEY=" + region.APIKey, "MUSTER_MAAS_EVENTS_INTERVAL=1s",
	}
}

func TestTheFleetSaysWhenMAASCannotBeAsked(t *testing.T) {
	t.Parallel()
	region, env := newRegion(t)
	sh, b := musterlab.NewShell(t, env...), newBrowser(t)
	muster, server := up(t, sh, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
	request := api.StartRequest{ID: "job", Plan: client.Plan([]byte(fleetPlan))}
	_, err := client.New(connect(t, server)).Start(t.Context(), request)
	require.NoError(t, err)

	b.open(pageOf(t, muster) + "#fleet")
	b.shows(".body .row", `kvm01\S* 127\S+ Deployed .*also called kvm01\n.*\nplain No backend reports it; a target of run job`)
	b.shows("#contact", "^Live$")

	region.SetDown(true)
	b.shows(".backends", `MAAS cannot be asked since \d+ \w+`)
	b.shows("#contact", "^Cannot ask MAAS$")
	b.shows(".census", "2 last known: Deployed")
	assert.Zero(t, evaluate[int](b, "document.querySelectorAll('main .icon.succeeded').length"))
	assert.Regexp(t, `(?s)kvm02.maas +last known: Deployed.*\nMAAS cannot be asked since \d`, sh.Run("muster", "hosts").Out)

	// A name that MAAS no longer has is Absent.
	region.SetDown(false)
	operator, err := maas.NewClient(maas.Config{URL: region.URL, APIKey: region.APIKey})
	require.NoError(t, err)
	old, _ := region.Record("kvm02")
	require.NoError(t, operator.Update(t.Context(), old.SystemID, maas.Description{Hostname: "kvm03"}))
	require.NoError(t, operator.Release(t.Context(), old.SystemID))
	b.shows("#contact", "^Live$")
	b.shows(".body .row:has(.icon.set_aside)", `^kvm02\S* Absent `)
	b.shows(".body .row", `\nkvm03\S* (127\S+ Releasing|Ready) `)

	b.visit("fleet&host=kvm01")
	b.shows("#host li", "MAAS: Deployed")
}

func TestAMachineIsOneHostWhateverEachEmbeddedRunCallsIt(t *testing.T) {
	t.Parallel()
	_, env := newRegion(t)
	sh := musterlab.NewShell(t, env...)
	for _, name := range []string{"kvm01", "kvm02"} {
		plan := sh.File("{targets: {all: [" + name + "]}, " +
			"stages: [{name: s, action: maas.wait, targets: all, with: {status: Deployed}}]}")
		ended := sh.Run("muster", "run", plan)
		require.Zero(t, ended.Code, ended.Err)
	}
	assert.Regexp(t, `^HOST .*\nkvm01 +last known: Deployed.*\nkvm02 +last known: Deployed.*\nMAAS cannot be asked .*\n$`,
		sh.Run("muster", "hosts").Out)
}
