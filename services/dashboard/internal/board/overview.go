package board

import (
	"context"
	"errors"
	"slices"

	"github.com/muster-fleet/muster/internal/service/forecast"
	"github.com/muster-fleet/muster/pkg/api"
)

// Overview is what the coordinator says about a run. Many requests share it, so it must not be changed.
type Overview struct {
	Report *api.Report `json:"report,omitempty"`
	// Line holds the first run and all its retries, oldest first and without their stages.
	Line []api.Report `json:"line,omitempty"`
	// Why explains the newest run of the line, as `muster why` does.
	Why *api.Why `json:"why,omitempty"`
	// Forecast is set for a check.
	Forecast *Forecast `json:"forecast,omitempty"`
}

// Forecast is what the terminal's summary of a check says.
type Forecast struct {
	Caveat    string           `json:"caveat,omitempty"`
	Changes   []forecast.Group `json:"changes,omitempty"`
	Unchecked []forecast.Group `json:"unchecked,omitempty"`
}

// fetchOverview returns a run's overview. It returns known if the line had ended and is still the same.
func (all *Boards) fetchOverview(ctx context.Context, run string, known *Overview) (*Overview, error) {
	o, err := request(ctx, all, func(ctx context.Context) (*Overview, error) {
		report, err := all.client.Get(ctx, run)
		if err != nil {
			return nil, err
		}
		line, err := all.line(ctx, *report)
		return &Overview{Report: report, Line: line}, err
	})
	if err != nil {
		return nil, err
	}
	unchanged := func(before, now api.Report) bool { return before.Status.Final() && before.Started.Equal(now.Started) }
	if known != nil && slices.EqualFunc(known.Line, o.Line, unchanged) {
		return known, nil
	}
	if o.Why, err = all.client.Why(ctx, run); err != nil {
		return nil, err
	}
	if all.EnvCommand != "" {
		o.Why.ReachNATSWith(all.EnvCommand)
	}
	if o.Report.Check {
		o.Forecast, err = all.forecast(ctx, run)
	}
	return o, err
}

// line returns the line of retries that a run is in, as far as it has not been purged.
func (all *Boards) line(ctx context.Context, run api.Report) ([]api.Report, error) {
	run.Stages = nil
	line := []api.Report{run}
	// neighbour returns nil at the end of the line.
	neighbour := func(id string) (*api.Report, error) {
		if id == "" || slices.ContainsFunc(line, func(r api.Report) bool { return r.Run == id }) {
			return nil, nil
		}
		report, err := all.client.Get(ctx, id)
		if errors.Is(err, errNotFound) {
			return nil, nil
		}
		if err == nil {
			report.Stages = nil
		}
		return report, err
	}
	for {
		earlier, err := neighbour(line[0].RetryOf)
		if err != nil {
			return nil, err
		}
		if earlier == nil || earlier.RetriedBy == "" { // the id of a purged run can be used again
			break
		}
		line = slices.Insert(line, 0, *earlier)
	}
	for {
		later, err := neighbour(line[len(line)-1].RetriedBy)
		if later == nil || err != nil {
			return line, err
		}
		line = append(line, *later)
	}
}

func (all *Boards) forecast(ctx context.Context, run string) (*Forecast, error) {
	report, err := all.client.Report(ctx, run)
	if err != nil {
		return nil, err
	}
	return &Forecast{forecast.Caveat(report), forecast.Changes(report), forecast.Unchecked(report)}, nil
}
