package maas_test

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/muster-fleet/muster/services"
	maasspec "github.com/muster-fleet/muster/services/maas-watcher/spec"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/process/simclock"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services/coordinator"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
)

const fleetSize = 1000

// BenchmarkThousandMachines takes 1,000 machines from New to Deployed, on a simulated MAAS whose requests take as long
// as a real MAAS's. The reported times are simulated, so they exclude muster's own CPU time.
func BenchmarkThousandMachines(b *testing.B) {
	for b.Loop() {
		delays, records := withMuster(b)
		b.ReportMetric(percentile(delays, 50), "median-s")
		b.ReportMetric(percentile(delays, 95), "p95-s")
		b.ReportMetric(float64(records)/fleetSize, "records/machine")
		delays, records = withTheFormula(b)
		b.ReportMetric(percentile(delays, 50), "formula-median-s")
		b.ReportMetric(float64(records)/fleetSize, "formula-records/machine")
	}
}

func percentile(delays []time.Duration, p int) float64 {
	slices.Sort(delays)
	return delays[len(delays)*p/100].Seconds()
}

func costly(b *testing.B, clock clockwork.Clock) *maassim.MAAS {
	sim, err := maassim.New(maassim.Config{Clock: clock, RealisticLatency: true})
	require.NoError(b, err)
	b.Cleanup(sim.Close)
	return sim
}

// withMuster runs a plan with the default polling intervals. It returns how long each status change took to reach a
// subscriber, and the total number of records in MAAS's responses.
func withMuster(b *testing.B) (delays []time.Duration, records int) {
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	bus := bustest.Start(b)
	bus.Clock = simclock.StartInSteps(ctx, 100*time.Millisecond) // each request's duration is rounded up to this step
	sim := costly(b, bus.Clock)
	for i := 0; i < fleetSize; i += 4 { // polling a real MAAS's event log missed about a quarter of the changes
		sim.Inject(machineName(i), maassim.LateEvents, maassim.Always)
	}
	heard := listen(b, bus)
	defer bus.Go(func(ctx context.Context) error {
		return coordinator.Run(ctx, coordinator.Config{
			Catalog: services.Catalog(), Conn: bus.Conn, Clock: bus.Clock, Store: store.Layout{Memory: true},
		})
	})()
	defer bus.Go(func(ctx context.Context) error {
		return maaswatcher.Run(ctx, maaswatcher.Config{
			Worker:   bus.Worker(),
			Settings: maasspec.Settings{URL: sim.URL, APIKey: sim.APIKey},
		})
	})()

	c, plan := client.New(bus.Conn), machineGroup(fleetSize)+`
max_fail_percentage: 0
stages:
  - {name: enlist, action: maas.enlist, targets: metal, timeout: 30m}
  - {name: ready, action: maas.wait, targets: metal}
  - {name: deploy, action: maas.deploy, targets: metal}`
	var started *api.Started
	require.Eventually(b, func() bool {
		var err error
		started, err = c.Start(ctx, api.StartRequest{ID: "bench", Plan: client.Plan([]byte(plan))})
		return err == nil
	}, time.Minute, 50*time.Millisecond)
	report, err := c.Wait(ctx, started.Run)
	require.NoError(b, err)
	require.Equal(b, api.Succeeded, report.Status)
	require.NoError(b, bus.Conn.Flush())
	for i := range fleetSize {
		require.Eventually(b, func() bool {
			return slices.ContainsFunc(heard(machineName(i)), func(c maassim.Change) bool { return c.To == maas.Deployed })
		}, time.Minute, time.Millisecond)
		delays = append(delays, delaysOf(sim.Changes(machineName(i)), heard(machineName(i)))...)
	}
	return delays, sim.Load().Records
}

// listen records when each machine status event arrives.
func listen(b *testing.B, bus *bustest.Bus) (heard func(name string) []maassim.Change) {
	var mu sync.Mutex
	all := map[string][]maassim.Change{}
	_, err := bus.Conn.Subscribe("muster.event.machine.status.>", func(m *nats.Msg) {
		var event api.Event[api.Fact]
		if json.Unmarshal(m.Data, &event) == nil {
			status, _ := maas.ParseStatus(event.Data.State)
			mu.Lock()
			defer mu.Unlock()
			all[event.Subject] = append(all[event.Subject], maassim.Change{To: status, At: bus.Clock.Now()})
		}
	})
	require.NoError(b, err)
	return func(name string) []maassim.Change {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(all[name])
	}
}

// delaysOf returns how long each status change took to be published. If a status was never published, its delay runs
// until the next status that was published. Changes that maas-watcher requested itself are left out, because
// maas-watcher sees those at once.
func delaysOf(changes, heard []maassim.Change) (delays []time.Duration) {
	var at time.Time
	for _, change := range slices.Backward(changes) {
		if i := slices.IndexFunc(heard, func(h maassim.Change) bool { return h.To == change.To }); i >= 0 {
			at = heard[i].At
		}
		if change.To == maas.Testing || change.To == maas.Ready || change.To == maas.Deployed {
			delays = append(delays, at.Sub(change.At))
		}
	}
	return delays
}

// skipping is a fake clock for a single goroutine. After advances the clock, so the caller never waits.
type skipping struct{ *clockwork.FakeClock }

func (c skipping) After(d time.Duration) <-chan time.Time {
	defer c.Advance(d)
	return c.FakeClock.After(d)
}

// withTheFormula imitates one pass of salt-formula-maas's wait for Ready, which lists the whole fleet once for each
// machine. One pass is enough, because it ends hours after the formula's timeout. The formula's wait for Deployed is
// not imitated; it would take at least as long again.
func withTheFormula(b *testing.B) (delays []time.Duration, records int) {
	clock := skipping{clockwork.NewFakeClock()}
	sim := simulator{costly(b, clock)}
	for i := range fleetSize {
		require.NoError(b, sim.Add(maassim.Machine{Name: machineName(i), Status: maas.Commissioning}))
	}
	for i := range fleetSize {
		list := sim.ask(sim.header(0), http.MethodGet, root+"machines/", "", "")
		require.Equal(b, http.StatusOK, list.Code)
		_, record, _ := bytes.Cut(list.Body.Bytes(), []byte(`"fqdn":"`+machineName(i)))
		if _, status, _ := bytes.Cut(record, []byte(`"status_name":`)); bytes.HasPrefix(status, []byte(`"Ready"`)) {
			changes := sim.Changes(machineName(i))
			delays = append(delays, clock.Since(changes[len(changes)-1].At))
		}
	}
	return delays, sim.Load().Records
}
