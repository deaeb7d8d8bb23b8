package rehearsal

import (
	"context"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
)

// backend is one simulated system, as the site sees it.
type backend interface {
	// place puts a host where the first of its stages needs it, and tells whether this backend is to boot it.
	place(h *host) (boots bool, err error)
	// kill makes a host, or a parent that is no target, stay silent.
	kill(name string)
	// fail makes a host fail in a stage, if that stage is this backend's.
	fail(f Fault, h *host, stage *plan.Stage)
	// booted tells that a host has been started.
	booted(h *host)
	// serve runs the backend's worker.
	serve(ctx context.Context, w worker.Config) error
	close()
}

// inert does nothing, for the backends that have no part in a step.
type inert struct{}

func (inert) place(*host) (bool, error)      { return false, nil }
func (inert) kill(string)                    {}
func (inert) fail(Fault, *host, *plan.Stage) {}
func (inert) booted(*host)                   {}
func (inert) close()                         {}
