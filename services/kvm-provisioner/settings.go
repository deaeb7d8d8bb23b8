package kvmprovisioner

import (
	"context"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, s *settings.Settings, w worker.Config) error {
	libvirt := s.Backends[w.Backend].Libvirt
	return Run(ctx, Config{
		Worker: w, URI: libvirt.URI, SingleHost: libvirt.SingleHost, Pool: libvirt.Pool, Hypervisors: libvirt.Hypervisors,
	})
}
