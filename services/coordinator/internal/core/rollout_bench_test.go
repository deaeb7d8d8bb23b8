package core_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

const (
	rolloutSeeds = 20
	rolloutSlots = 10
)

// rolloutSteps are the block's stages, with their median times in minutes.
var rolloutSteps = []struct {
	name   string
	median float64
}{{"drain", 2}, {"upgrade", 5}, {"reboot", 3}, {"undrain", 1}}

// rolloutPlan lists the hosts rack by rack, as an inventory does.
func rolloutPlan(t testing.TB, hosts, racks int) *plan.Plan {
	var text strings.Builder
	text.WriteString("targets:\n  all:\n")
	for rack := range racks {
		fmt.Fprintf(&text, "    - {name: 'r%d-h[1:%d]', labels: {rack: r%[1]d}}\n", rack, hosts/racks)
	}
	text.WriteString("stages:\n  - name: roll\n    targets: all\n")
	fmt.Fprintf(&text, "    max_unavailable: [%d, {per: rack, max: 1}]\n    stages:\n", rolloutSlots)
	for _, step := range rolloutSteps {
		fmt.Fprintf(&text, "      - {name: %s, action: salt.state, with: {states: %[1]s}, timeout: 2h}\n", step.name)
	}
	p, err := plan.Parse(services.Catalog(), "rollout", []byte(text.String()))
	require.NoError(t, err)
	return p
}

// drawRollout returns the time of every host's every step, and the sum of those times. No step fails.
func drawRollout(p *plan.Plan, seed uint64) (l luck, total time.Duration) {
	l = luck{}
	random := rand.New(rand.NewPCG(seed, 0))
	for _, step := range rolloutSteps {
		for _, target := range p.Targets {
			takes := lognormal(random, step.median)
			l[core.Ref{Stage: step.name, Target: target.Name}] = takes
			total += takes
		}
	}
	return l, total
}

// lockStep returns the time that Ansible's `serial: 10` needs: each step waits for the slowest host of the batch.
// The batches ignore the racks, and cost nothing beyond their steps.
func (l luck) lockStep(p *plan.Plan) (took time.Duration) {
	for batch := range slices.Chunk(p.Targets, rolloutSlots) {
		for _, step := range rolloutSteps {
			var slowest time.Duration
			for _, target := range batch {
				slowest = max(slowest, l[core.Ref{Stage: step.name, Target: target.Name}])
			}
			took += slowest
		}
	}
	return took
}

// timeRollout plays a rollout and returns its virtual time. It checks both windows by its own count of who is inside.
func (l luck) timeRollout(t testing.TB, p *plan.Plan) (took time.Duration) {
	busyRacks := map[string]bool{}
	verdict := l.play(t, p, func(rec *core.Record) {
		rack, _, _ := strings.Cut(rec.Target, "-")
		switch {
		case rec.Kind == api.KindEntered:
			require.False(t, busyRacks[rack], "two hosts of rack %s are inside", rack)
			busyRacks[rack] = true
			require.LessOrEqual(t, len(busyRacks), rolloutSlots)
		case rec.Kind == api.KindEnded && rec.Stage == "roll":
			delete(busyRacks, rack)
			took = rec.Time.Sub(epoch)
		}
	})
	require.Equal(t, api.Succeeded, verdict)
	return took
}

// BenchmarkRollout gives the virtual time in which 1,000 hosts in 25 racks get through a block. It compares that with the
// ideal, in which every slot is always busy, and with lock-step batches on the same draws.
// Every seed must meet both targets.
func BenchmarkRollout(b *testing.B) {
	p := rolloutPlan(b, 1000, 25)
	for b.Loop() {
		var hours, lockStepHours, ofIdeal, ofLockStep []float64
		for seed := range uint64(rolloutSeeds) {
			l, total := drawRollout(p, seed)
			took, ideal, lockStep := l.timeRollout(b, p).Hours(), total.Hours()/rolloutSlots, l.lockStep(p).Hours()
			require.GreaterOrEqual(b, took, ideal, "seed %d", seed)
			hours, lockStepHours = append(hours, took), append(lockStepHours, lockStep)
			ofIdeal, ofLockStep = append(ofIdeal, took/ideal), append(ofLockStep, took/lockStep)
		}
		b.ReportMetric(median(hours), "hours")
		b.ReportMetric(median(lockStepHours), "lock-step-hours")
		b.ReportMetric(median(ofIdeal), "of-ideal")
		b.ReportMetric(slices.Max(ofIdeal), "worst-of-ideal")
		b.ReportMetric(median(ofLockStep), "of-lock-step")
		b.ReportMetric(slices.Max(ofLockStep), "worst-of-lock-step")
		assert.LessOrEqual(b, slices.Max(ofIdeal), 1.03)
		assert.LessOrEqual(b, slices.Max(ofLockStep), 0.7)
	}
}

// BenchmarkRolloutEvent gives the core's time for each result that a worker reports, with the decisions that follow from it
// and its share of building the run. It leaves out JSON, whose constant cost would hide a growth. The time should grow with
// neither the hosts nor the racks.
func BenchmarkRolloutEvent(b *testing.B) {
	for _, size := range []struct{ hosts, racks int }{{1000, 25}, {50_000, 25}, {50_000, 1250}} {
		b.Run(fmt.Sprintf("hosts=%d/racks=%d", size.hosts, size.racks), func(b *testing.B) {
			p := rolloutPlan(b, size.hosts, size.racks)
			l, _ := drawRollout(p, 0)
			events := 0
			for b.Loop() {
				for range 50_000 / size.hosts { // so that every size handles the same number of events
					require.Equal(b, api.Succeeded, l.play(b, p, func(*core.Record) {}))
					events += len(l)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(events), "ns/event")
		})
	}
}
