package kubewatcher

import (
	"context"
	"fmt"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, s *settings.Settings, w worker.Config) error {
	// A mistyped `via` must not reach whichever cluster ~/.kube/config points at.
	if w.Backend != task.DefaultBackend && !s.Mentions("kubernetes", w.Backend) {
		return fmt.Errorf("not configured: set backends.%s.kubernetes.kubeconfig or .context in muster.yaml", w.Backend)
	}
	k := s.Backends[w.Backend].Kubernetes
	return Run(ctx, Config{Worker: w, Kubeconfig: k.Kubeconfig, Context: k.Context})
}
