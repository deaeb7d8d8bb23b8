package core_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// The site has 100 machines, of which 10 have 5 VMs each. A step's time is lognormal, and one step in 100 never ends.
const (
	siteSeeds  = 500
	siteSigma  = 0.35
	siteDeaths = 0.01
)

// siteSteps are the plan's stages. Times are in minutes.
var siteSteps = []struct {
	name, action, with, targets string
	median, timeout             float64
}{
	{"ready", "maas.wait", "", "hypervisors, others", 6, 15},
	{"deploy", "maas.deploy", "", "hypervisors, others", 10, 30},
	{"key", "salt.registered", "", "hypervisors, others", 1, 10},
	{"states", "salt.state", "states: libvirt", "hypervisors", 4, 30},
	{"create", "vm.present", "memory: 4GiB", "vms", 1, 10},
	{"ssh", "port.wait", "port: 22", "vms", 1, 6},
	{"vmkey", "salt.registered", "", "vms", 1, 10},
	{"ping", "salt.reachable", "", "vms", 1, 10},
}

func sitePlan(t testing.TB, limit int, barrier bool) *plan.Plan {
	var text strings.Builder
	fmt.Fprintln(&text, "max_fail_percentage:", limit)
	text.WriteString("targets:\n  hypervisors: ['kvm[0:9]']\n  others: ['cmp[1:90]']\n  vms:\n")
	for i := range 10 {
		fmt.Fprintf(&text, "    - {name: 'vm%d[1:5]', parent: kvm%[1]d}\n", i)
	}
	text.WriteString("stages:\n")
	for _, s := range siteSteps {
		fmt.Fprintf(&text, "  - {name: %s, action: %s, with: {%s}, targets: [%s], timeout: %gm, barrier: %t}\n",
			s.name, s.action, s.with, s.targets, s.timeout, barrier)
	}
	p, err := plan.Parse(services.Catalog(), "site", []byte(text.String()))
	require.NoError(t, err)
	return p
}

// luck is how long each step takes once it is begun. A step that is not there never ends, or not before its timeout.
type luck map[core.Ref]time.Duration

func drawLuck(p *plan.Plan, seed uint64) luck {
	l, random := luck{}, rand.New(rand.NewPCG(seed, 0))
	for i, stage := range p.Stages {
		for _, target := range stage.Targets {
			takes := lognormal(random, siteSteps[i].median)
			if random.Float64() >= siteDeaths && takes < stage.Timeout {
				l[core.Ref{Stage: stage.Name, Target: p.Targets[target].Name}] = takes
			}
		}
	}
	return l
}

// criticalPath returns the healthy hosts, and when the last of them would be done if it waited for nothing but its own
// steps and its parent's. It uses nothing of the core.
func (l luck) criticalPath(p *plan.Plan) (healthy map[string]bool, last time.Duration) {
	own, lost := map[string]time.Duration{}, map[string]bool{}
	for _, stage := range p.Stages {
		for _, target := range stage.Targets {
			name := p.Targets[target].Name
			takes, ends := l[core.Ref{Stage: stage.Name, Target: name}]
			own[name], lost[name] = own[name]+takes, lost[name] || !ends
		}
	}
	healthy = map[string]bool{}
	for _, t := range p.Targets {
		if !lost[t.Name] && !lost[t.Parent] {
			healthy[t.Name], last = true, max(last, own[t.Parent]+own[t.Name])
		}
	}
	return healthy, last
}

// play runs a plan on the core in virtual time, with workers that report at once when a step ends or times out.
// It passes each record to onRecord, and returns the verdict.
func (l luck) play(t testing.TB, p *plan.Plan, onRecord func(*core.Record)) api.Status {
	type report struct {
		at     time.Time
		task   task.Message
		result api.Result
	}
	var due []report // soonest first
	m := core.Moment{Now: epoch, Since: epoch, Through: epoch, Grace: 2 * time.Minute}
	run, err := core.New(core.Started("site", epoch, &core.Start{UID: "site", Plan: p}), &core.Locks{})
	require.NoError(t, err)
	apply := func(rec *core.Record) {
		order, err := run.Apply(*rec)
		require.NoError(t, err)
		onRecord(rec)
		if rec.Kind != api.KindTry {
			return
		}
		r := report{order.Message.Deadline, order.Message, api.Result{Status: api.Failed, Reason: api.ReasonTimeout}}
		if takes, ends := l[core.Ref{Stage: rec.Stage, Target: rec.Target}]; ends {
			r.at, r.result = m.Now.Add(takes), api.Result{Status: api.Succeeded}
		}
		i, _ := slices.BinarySearchFunc(due, r.at, func(r report, at time.Time) int { return r.at.Compare(at) })
		due = slices.Insert(due, i, r)
	}
	for {
		for rec := run.Next(m); rec != nil; rec = run.Next(m) {
			apply(rec)
		}
		if run.Finished() {
			return run.Report().Status
		}
		require.NotEmpty(t, due, "the run waits for nothing")
		r := due[0]
		due, m.Now, m.Through = due[1:], r.at, r.at
		a := run.Start().Plan.Actions[r.task.Action]
		outcome := api.Outcome{Run: r.task.Run, Stage: r.task.Stage, Try: r.task.Try, Task: r.task.ID, Result: r.result}
		event := api.Event[api.Outcome]{Subject: r.task.Target, Data: outcome}
		if rec := run.HandleOutcome(m, a.Service.Noun, event); rec != nil {
			apply(rec)
		}
	}
}

// timeHealthy plays a plan. It returns the verdict, and when the last of the healthy hosts was done.
func (l luck) timeHealthy(t testing.TB, p *plan.Plan, healthy map[string]bool) (verdict api.Status, last time.Duration) {
	verdict = l.play(t, p, func(rec *core.Record) {
		if rec.Kind == api.KindEnded && healthy[rec.Target] {
			last = rec.Time.Sub(epoch)
		}
	})
	return verdict, last
}

// lognormal draws a step's time, given its median in minutes.
func lognormal(random *rand.Rand, median float64) time.Duration {
	return time.Duration(median * math.Exp(siteSigma*random.NormFloat64()) * float64(time.Minute))
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkSite gives the virtual time until the last healthy host is done, beside that with a barrier on every stage and
// beside the critical path. Each figure is the median over the seeds that do not fail, and a ratio is taken seed by seed.
func BenchmarkSite(b *testing.B) {
	for _, c := range []struct {
		name, ratio string
		limit       int
		most        float64
	}{{"limit=10", "of-barrier", 10, 0.65}, {"no-limit", "of-critical-path", 100, 1.05}} {
		b.Run(c.name, func(b *testing.B) {
			p, barred := sitePlan(b, c.limit, false), sitePlan(b, c.limit, true)
			for b.Loop() {
				figures, failed := map[string][]float64{}, 0
				for seed := range uint64(siteSeeds) {
					l := drawLuck(p, seed)
					healthy, path := l.criticalPath(p)
					verdict, took := l.timeHealthy(b, p, healthy)
					barredVerdict, barredTook := l.timeHealthy(b, barred, healthy)
					require.Equal(b, barredVerdict, verdict, "seed %d", seed)
					if verdict == api.Failed {
						failed++
						continue
					}
					require.True(b, path <= took && took <= barredTook, "seed %d: %s, %s, %s", seed, path, took, barredTook)
					for unit, value := range map[string]float64{
						"min": took.Minutes(), "barrier-min": barredTook.Minutes(), "critical-path-min": path.Minutes(),
						"of-barrier": took.Seconds() / barredTook.Seconds(), "of-critical-path": took.Seconds() / path.Seconds(),
					} {
						figures[unit] = append(figures[unit], value)
					}
				}
				for unit, values := range figures {
					b.ReportMetric(median(values), unit)
				}
				b.ReportMetric(float64(failed), fmt.Sprint("failed-of-", siteSeeds))
				assert.LessOrEqual(b, median(figures[c.ratio]), c.most, c.ratio)
			}
		})
	}
}
