package simsite

import (
	"context"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
)

// StandIn simulates one worker and its backend in a rehearsal. The best stand-in runs the real worker against a simulated
// backend. Embed Base to get empty versions of the methods that a stand-in does not need.
type StandIn interface {
	// Serve runs the worker.
	Serve(ctx context.Context, w worker.Config) error
	// Kill makes a host stop answering. name may also be a parent, such as a hypervisor, that is not itself a target.
	Kill(name string)
	// Fail arranges for a host to fail in a stage. It does nothing if the stage is another worker's.
	Fail(f Fault, h *Host, stage *plan.Stage)
	// Place puts a host into the state that its first stage expects. It is called after Kill and Fail.
	// It returns true if this stand-in will call Site.Boot for the host. If none will, the host boots at once.
	Place(h *Host) (boots bool, err error)
	// Booted is called when a host starts to boot. A host that is in service when the rehearsal starts is up already.
	Booted(h *Host)
	// Untested returns a sentence for each thing that the plan asks of this worker, and that the simulation cannot test. A
	// rehearsal prints them last. Each starts with its topic, as in "Ports: no connection was made."
	Untested() []string
	Close()
}

// NewStandIn starts a stand-in on a site.
type NewStandIn func(*Site) (StandIn, error)

// Base implements every method of StandIn except Serve and Untested. Each method does nothing.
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
