package reclass

import (
	"context"

	"github.com/muster-fleet/muster/internal/settings"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, s *settings.Settings, w worker.Config) error {
	return Run(ctx, Config{Conn: w.Conn, Model: s.Model, Holder: w.Holder, Log: w.Log})
}
