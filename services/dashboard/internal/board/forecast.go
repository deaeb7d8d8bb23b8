package board

import (
	"context"

	"github.com/muster-fleet/muster/internal/service/forecast"
)

// Forecast is what the terminal's summary of a check says.
type Forecast struct {
	Caveat    string           `json:"caveat,omitempty"`
	Changes   []forecast.Group `json:"changes,omitempty"`
	Unchecked []forecast.Group `json:"unchecked,omitempty"`
}

func (b *board) fetchForecast(ctx context.Context) (*Forecast, error) {
	if b.forecast != nil && b.report.Status.Final() {
		return b.forecast, nil
	}
	report, err := b.client.Report(ctx, b.run)
	if err != nil {
		return nil, err
	}
	return &Forecast{forecast.Caveat(report), forecast.Changes(report), forecast.Unchecked(report)}, nil
}
