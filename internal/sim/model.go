package sim

import (
	"context"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/reclass"
)

type model struct {
	inert
	site *Site
}

func (s *Site) startModel() (backend, error) { return model{site: s}, nil }

func (m model) serve(ctx context.Context, w worker.Config) error {
	return reclass.Run(ctx, reclass.Config{Conn: w.Conn, Model: m.site.Model, Holder: w.Holder, Log: w.Log})
}
