package portprober

import (
	"context"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, _ *settings.Settings, w worker.Config) error {
	return Run(ctx, Config{Worker: w})
}
