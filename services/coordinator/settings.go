package coordinator

import (
	"context"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, s *settings.Settings, w worker.Config) error {
	return Run(ctx, Config{Conn: w.Conn, Store: s.Store, Retain: s.Retain, Grace: s.Grace, Holder: w.Holder, Log: w.Log})
}
