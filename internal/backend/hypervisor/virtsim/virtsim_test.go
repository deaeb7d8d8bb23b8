package virtsim_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/hypervisortest"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/process/simclock"
)

var kvm01 = hypervisor.Host{Name: "kvm01"}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	sim := virtsim.New(virtsim.Config{Clock: simclock.Start(t.Context())})
	defer sim.Close()
	hypervisortest.Run(t, hypervisortest.Subject{
		Dial: sim.Dial, Host: kvm01, Pool: virtsim.Pool, Image: virtsim.Image(), PowerOff: sim.PowerOff,
		Uploaded: func(volume string) []byte { return sim.Uploaded(kvm01.Name, volume) },
	})
}

func TestFaultsStrikeAsOftenAsAsked(t *testing.T) {
	ctx := t.Context()
	var started []string
	onStart := func(name string) { started = append(started, name) }
	sim := virtsim.New(virtsim.Config{Clock: simclock.Start(ctx), OnStart: onStart})
	defer sim.Close()
	sim.Inject(kvm01.Name, virtsim.Unreachable, 1)
	sim.Inject("ctl01", virtsim.FailsToStart, 2)

	_, err := sim.Dial(ctx, kvm01)
	require.ErrorContains(t, err, "simulated")
	conn, err := sim.Dial(ctx, kvm01)
	require.NoError(t, err)
	require.NoError(t, conn.Define(ctx, hypervisor.Domain{Name: "ctl01"}))
	for range 2 {
		require.ErrorAs(t, conn.Start(ctx, "ctl01"), new(*hypervisor.Refusal))
	}
	require.NoError(t, conn.Start(ctx, "ctl01"))
	assert.Equal(t, []string{"ctl01"}, started)
	assert.Equal(t, map[string]virtsim.Count{"ctl01": {Defined: 1, Started: 1}}, sim.Counts())
}
