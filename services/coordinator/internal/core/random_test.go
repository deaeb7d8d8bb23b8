package core_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
)

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) percent() plan.Percent {
	return []plan.Percent{"0", "12.5", "25", "50", "50", "75", "100", "100"}[d.IntN(8)]
}

// plan makes a small plan that may use any stage key, and tells whether its stages form a line.
func (d dice) plan() (p *plan.Plan, linear bool) {
	p, linear = &plan.Plan{Actions: map[string]action.Traits{}}, d.oneIn(2)
	for _, a := range services.Catalog().Actions() {
		p.Actions[a.Name] = a.Traits
	}
	if d.oneIn(4) {
		p.MaxLost = d.percent()
	}
	for i := range 2 + d.IntN(7) {
		t := plan.Target{Name: fmt.Sprint("h", i), Labels: map[string]string{"rack": fmt.Sprint("r", d.IntN(2))}}
		if i > 0 && d.oneIn(2) {
			t.Parent = fmt.Sprint("h", d.IntN(i))
		}
		p.Targets = append(p.Targets, t)
	}
	for i := range 1 + d.IntN(4) {
		s := d.stage(len(p.Targets))
		s.Name = fmt.Sprint("s", i)
		for j := range i {
			if (linear && j == i-1) || (!linear && d.oneIn(2)) {
				s.After = append(s.After, j)
			}
		}
		p.Stages = append(p.Stages, s)
	}
	return p, linear
}

func (d dice) stage(targets int) plan.Stage {
	s := plan.Stage{
		Action: []string{"maas.wait", "maas.deploy", "port.wait"}[d.IntN(3)], Timeout: time.Hour, MaxFail: "100",
		Retries: d.IntN(2), RetryDelay: time.Duration(d.IntN(2)) * time.Second, Barrier: d.oneIn(8), IgnoreErrors: d.oneIn(8),
	}
	for _, i := range d.Perm(targets) {
		if !d.oneIn(4) {
			if s.Targets = append(s.Targets, i); d.oneIn(10) {
				s.Ignored = append(s.Ignored, i)
			}
		}
	}
	if d.oneIn(3) {
		s.MaxFail = d.percent()
	}
	if d.oneIn(5) {
		s.Serial = []plan.Batch{{Count: 1 + d.IntN(3)}}
	}
	for d.oneIn(4) {
		s.Concurrency = append(s.Concurrency, plan.Window{Per: []string{"", "rack", "parent"}[d.IntN(3)], Max: 1 + d.IntN(2)})
	}
	for d.oneIn(4) {
		limit := []plan.Limit{{MaxFail: d.percent()}, {MaxFailures: new(d.IntN(3))}, {MinSucceeded: d.IntN(4)}}[d.IntN(3)]
		if limit.CountParents = d.oneIn(3); d.oneIn(2) {
			limit.Per = "rack"
		} else if d.oneIn(2) {
			limit.Where = map[string]string{"rack": "r0"}
		}
		s.Limits = append(s.Limits, limit)
	}
	return s
}

// fates decides how each work ends if it is tried. A machine is found deployed only where none of its family can have
// started before that is known, since what has started is not called back.
func (d dice) fates(tw twin, linear bool) results {
	fates, odds := results{}, 3+d.IntN(12)
	for i, s := range tw.Stages {
		for _, index := range s.Targets {
			name, fate := tw.Targets[index].Name, succeeded
			racesChild := slices.ContainsFunc(s.Targets, func(j int) bool {
				return slices.Contains(tw.parents(tw.Targets[j].Name), name)
			})
			if d.oneIn(odds) {
				fate = failed
			} else if linear && i == 0 && !racesChild && d.oneIn(6) {
				fate = deployed
			}
			fates[[2]string{s.Name, name}] = fate
		}
	}
	return fates
}
