package sim

import (
	"context"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

type cluster struct{ inert }

func (s *Site) startCluster() (backend, error) { return cluster{}, nil }

func (c cluster) serve(ctx context.Context, w worker.Config) error {
	return worker.New(w, action.Service{Name: "kube-watcher"}).Run(ctx)
}
