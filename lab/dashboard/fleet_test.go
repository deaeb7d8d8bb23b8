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

func TestTheFleetSaysWhenMAASCannotBeAsked(t *testing.T) {
	t.Parallel()
	region, err := maassim.New(maassim.Config{})
	require.NoError(t, err)
	t.Cleanup(region.Close)
	for _, name := range []string{"kvm01", "kvm02"} {
		require.NoError(t, region.Add(maassim.Machine{Name: name, Status: maas.Deployed}))
	}
	sh := musterlab.NewShell(t).With("MUSTER_MAAS_URL="+region.URL, "MUSTER_MAAS_API_KEY="+region.APIKey,
		"MUSTER_MAAS_EVENTS_INTERVAL=1s")
	_, server := up(t, sh, "--listen", "127.0.0.1:0")
	_, address := startDashboard(t, sh, server, "127.0.0.1:0")
	_, err = client.New(connect(t, server)).Start(t.Context(), api.StartRequest{ID: "job", Plan: client.Plan([]byte(fleetPlan))})
	require.NoError(t, err)

	b := newBrowser(t)
	b.open(address.String() + "#fleet")
	b.shows(".body .row", `kvm01.maas \S+ Deployed .*also called kvm01\n.*\nplain No backend reports it; a target of run job`)
	b.shows("#contact", "Live")

	region.SetDown(true)
	b.shows(".backends", `MAAS cannot be asked since \d+ \w+`)
	b.shows("#contact", "Cannot ask MAAS")
	b.shows(".census", "2 last known: Deployed")
	assert.Zero(t, evaluate[int](b, "document.querySelectorAll('main .icon.succeeded').length"))
	assert.Regexp(t, `(?s)kvm02.maas +last known: Deployed.*\nMAAS cannot be asked since \d`, sh.Run("muster", "hosts").Out)

	b.open(address.String() + "#fleet?host=kvm01")
	b.shows("#host li", "MAAS: Deployed")
}
