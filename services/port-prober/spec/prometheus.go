package spec

import (
	"errors"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/port-prober/internal/promql"
)

// Prometheus waits until a query gives at least one sample, and all its samples are within bounds. Samples from before the
// stage began do not count. The default timeout grows by the length of `for`, and by the query's range.
//
// The try can fail for these reasons:
//   - `timeout`: Prometheus answered, but the values were out of bounds, absent or old.
//   - `unreachable`: Prometheus did not answer, refused the credentials or could not evaluate the query. A warning has the
//     same effect, because it may mean that series are missing.
//   - `invalid`: the query is not valid PromQL, or does not give numbers. This fails at once, so try a new query with
//     `--check`.
var Prometheus = action.Spec[PrometheusParams]{
	Name: "prometheus.wait", Service: service, Effect: action.Waits, Timeout: prometheusTimeout,
	Defaults: PrometheusParams{Sleep: action.Duration(5 * time.Second)},
}

// prometheusTimeout is longer than the five minutes for which Prometheus shows a series that has stopped.
const prometheusTimeout = 10 * time.Minute

// ErrNoPrometheus refuses prometheus.wait where no Prometheus is configured.
var ErrNoPrometheus = errors.New(
	"prometheus.wait needs the setting prometheus.url: set MUSTER_PROMETHEUS_URL, or backends.NAME.prometheus.url for a via")

// PrometheusParams are the parameters of prometheus.wait.
type PrometheusParams struct {
	// Query is a PromQL expression that gives an instant vector or a scalar.
	Query string `json:"query" script:"true" query:"true"`
	// Min is the lowest value that passes. Give min, max or both.
	Min *float64 `json:"min"`
	// Max is the highest value that passes.
	Max *float64 `json:"max"`
	// For is how long every answer must be within bounds. The default is that one such answer is enough.
	For action.Duration `json:"for"`
	// AllowOldSamples lets samples from before the stage began count. Set it for a check that comes before a change. A
	// selector that matches several metrics with the same labels, such as `{job="web"}`, needs it too, because Prometheus
	// cannot give their timestamps.
	AllowOldSamples bool `json:"allow_old_samples"`
	// Sleep is the wait between queries.
	Sleep action.Duration `json:"sleep"`
}

// Timeout returns the default timeout, which leaves room for MinDuration.
func (p *PrometheusParams) Timeout() time.Duration { return prometheusTimeout + p.MinDuration() }

// MinDuration returns the least time in which a target's first try can succeed.
func (p *PrometheusParams) MinDuration() time.Duration {
	if p.AllowOldSamples {
		return time.Duration(p.For)
	}
	reads, _ := promql.Scan(p.Query) // Validate reports the error
	return reads.Range + reads.Subqueries + time.Duration(p.For)
}

// Validate checks the parameters. Only Prometheus can tell whether the query is valid.
func (p *PrometheusParams) Validate() error {
	switch {
	case strings.TrimSpace(p.Query) == "":
		return action.BadKey("query", `needs a PromQL expression, such as up{job="web"}`)
	case p.Min == nil && p.Max == nil:
		return action.BadKey("query", "needs min, max or both; without a bound, any value would pass")
	case p.Min != nil && p.Max != nil && *p.Min > *p.Max:
		return action.BadKey("min", "is greater than max, so no value could pass")
	case p.Sleep < minInterval:
		return action.BadKey("sleep", "must be at least 10ms")
	case p.AllowOldSamples:
		return nil
	}
	reads, err := promql.Scan(p.Query)
	if err != nil {
		return action.BadKey("query", "%v", err)
	}
	if reads.Past && reads.Range == 0 && len(reads.Selectors) == 0 {
		return action.BadKey("query", "reads only the past, with offset or @; if you mean that, set allow_old_samples: true")
	}
	return nil
}
