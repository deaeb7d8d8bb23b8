package saltbridge

import (
	"context"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, s *settings.Settings, w worker.Config) error {
	salt := s.Backends[w.Backend].Salt
	return Run(ctx, Config{
		Worker: w, URL: salt.URL, Username: salt.Username, Password: salt.Password, EAuth: salt.EAuth, CAFile: salt.CAFile,
		Classify: salt.Classify,
	})
}
