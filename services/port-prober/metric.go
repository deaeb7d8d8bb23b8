package portprober

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/port-prober/internal/promql"
	"github.com/muster-fleet/muster/services/port-prober/internal/streak"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

// metricCheck implements prometheus.wait.
type metricCheck struct {
	clock  clockwork.Clock
	server *prometheus
}

type metricMemory struct {
	streak     streak.Streak
	transcript transcript
	// freshAt is when each selector was first seen to read only samples from after the stage began. It is zero until then.
	freshAt time.Time
}

func (c metricCheck) wait(ctx context.Context, t *worker.Task, p spec.PrometheusParams) error {
	memory := worker.Memory[metricMemory](t)
	err := memory.streak.Look(t, streak.Rule{Clock: c.clock, For: p.For, Sleep: p.Sleep}, func() (string, error) {
		return c.look(ctx, t, p, memory)
	})
	memory.transcript.write(ctx, t, err)
	return err
}

// look judges the query's values. It asks for them even while the samples are too old, so that a bad query fails at once.
func (c metricCheck) look(ctx context.Context, t *worker.Task, p spec.PrometheusParams, m *metricMemory) (string, error) {
	reads, _ := promql.Scan(p.Query) // Validate has checked the query
	// Decide this before the values are asked for. A check has changed nothing, so no sample is too old for it.
	isFresh := p.AllowOldSamples || t.Check || (!m.freshAt.IsZero() && c.clock.Since(m.freshAt) >= reads.Subqueries)
	values, body, err := c.server.query(ctx, p.Query)
	m.transcript.note(body, err)
	if err != nil {
		return "", err
	}
	verdict := judgeValues(values, p, t.NoLog())
	if !isFresh && m.freshAt.IsZero() {
		switch fresh, err := c.isAllNew(ctx, t, reads, m); {
		case err != nil:
			return "", err
		case fresh:
			m.freshAt = c.clock.Now()
			return c.look(ctx, t, p, m) // the values above may be from just before the new samples arrived
		}
	}
	switch reach := reads.Range + reads.Subqueries; {
	case verdict != nil || isFresh:
		return "the query is within bounds", verdict
	case t.Since(t.Started) < reach:
		return "", worker.Waiting("the query is within bounds, but its range of %s begins before the stage", task.Span(reach))
	}
	return "", worker.Waiting("the query is within bounds, but still reads samples from before the stage")
}

// isAllNew tells whether the query's ranges, and the latest sample of each series that it selects, are all from
// after the stage began. It compares ages, not times, so Prometheus' clock may differ from muster's.
//
// It asks about each selector, because timestamp() of any other expression gives the time of the query.
func (c metricCheck) isAllNew(ctx context.Context, t *worker.Task, reads promql.Reads, m *metricMemory) (bool, error) {
	if t.Since(t.Started) < reads.Range {
		return false, nil
	}
	for _, selector := range reads.Selectors {
		stageAge := t.Since(t.Started).Seconds()
		ages, body, err := c.server.query(ctx, "max(time() - timestamp("+selector+"))")
		if err != nil {
			m.transcript.note(body, err)
			return false, worker.Explain(err, "the age of the query's samples is unknown")
		}
		if slices.ContainsFunc(ages, func(age float64) bool { return age > stageAge || math.IsNaN(age) }) {
			return false, nil
		}
	}
	return true, nil
}

// judgeValues returns nil if there is a value, and all values are within bounds. If hide is set, it quotes no value.
func judgeValues(values []float64, p spec.PrometheusParams, hide bool) error {
	if len(values) == 0 {
		return worker.Waiting("the query gives no data")
	}
	number := func(value float64) string { return strconv.FormatFloat(value, 'g', -1, 64) }
	quote := func(value float64) string {
		if hide {
			return "a value"
		}
		return number(value)
	}
	var fault string
	switch lowest, highest := slices.Min(values), slices.Max(values); { // both are NaN if any value is
	case math.IsNaN(lowest):
		return worker.Waiting("the query gives NaN, which is not a number")
	case p.Max != nil && highest > *p.Max:
		fault = fmt.Sprintf("%s is above max %s", quote(highest), number(*p.Max))
	case p.Min != nil && lowest < *p.Min:
		fault = fmt.Sprintf("%s is below min %s", quote(lowest), number(*p.Min))
	default:
		return nil
	}
	return worker.Waiting("the query is out of bounds: %s", fault)
}
