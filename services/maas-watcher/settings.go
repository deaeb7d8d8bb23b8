package maaswatcher

import (
	"context"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, s *settings.Settings, w worker.Config) error {
	maas := s.Backends[w.Backend].MAAS
	return Run(ctx, Config{
		Worker: w, URL: maas.URL, APIKey: maas.APIKey, CAFile: maas.CAFile,
		EventsInterval: maas.EventsInterval, ReconcileInterval: maas.ReconcileInterval, ListInterval: maas.ListInterval,
	})
}
