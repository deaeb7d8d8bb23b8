package simsite

import (
	"context"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
)

// StandIn plays one worker and its backend in a rehearsal. It is best made of the real worker and a simulated backend.
// Embed Base to get the methods that it has no use for.
type StandIn interface {
	// Serve runs the worker.
	Serve(ctx context.Context, w worker.Config) error
	// Kill makes a host stay silent. The name may also be that of a parent which is not a target.
	Kill(name string)
	// Fail arranges for a host to fail in a stage. It does nothing if the stage is another worker's.
	Fail(f Fault, h *Host, stage *plan.Stage)
	// Place puts a host into the state that its first stage expects. It is called after Kill and Fail.
	// It returns true if this stand-in will call Site.Boot for the host. If none will, the host boots at once.
	Place(h *Host) (boots bool, err error)
	// Booted is called when a host starts to boot.
	Booted(h *Host)
	Close()
}

// NewStandIn starts a stand-in on a site.
type NewStandIn func(*Site) (StandIn, error)

// Base has every method of StandIn except Serve. They do nothing.
type Base struct{}

// Kill implements StandIn.
func (Base) Kill(string) {}

// Fail implements StandIn.
func (Base) Fail(Fault, *Host, *plan.Stage) {}

// Place implements StandIn.
func (Base) Place(*Host) (bool, error) { return false, nil }

// Booted implements StandIn.
func (Base) Booted(*Host) {}

// Close implements StandIn.
func (Base) Close() {}
