package simsite

import (
	"slices"

	"github.com/muster-fleet/muster/pkg/worker"
)

// Fault makes a host fail in one stage. Without a stage the host is dead: it stays silent until it times out.
type Fault struct {
	Target, Stage string
	// Once lets a second try succeed.
	Once bool
}

// Times returns how often a simulator should make the fault happen. always is that simulator's number for every time.
func (f Fault) Times(always int) int {
	if f.Once {
		return 1
	}
	return always
}

// Applies tells whether the fault makes this try fail.
func (f Fault) Applies(target, stage string, try int) bool {
	return f.Target == target && (f.Stage == "" || f.Stage == stage) && (!f.Once || try == 1)
}

// Fails tells whether any fault makes the try fail.
func (s *Site) Fails(t *worker.Task) bool {
	return slices.ContainsFunc(s.Faults, func(f Fault) bool { return f.Applies(t.Target, t.Stage, t.Try) })
}

// FailsInStage is Fails for the faults that name a stage. It does not count a host that is dead.
func (s *Site) FailsInStage(t *worker.Task) bool {
	return slices.ContainsFunc(s.Faults, func(f Fault) bool { return f.Stage != "" && f.Applies(t.Target, t.Stage, t.Try) })
}

// inject tells each stand-in of a fault.
func (s *Site) inject(f Fault) {
	for _, standIn := range s.standIns {
		if f.Stage == "" {
			standIn.Kill(f.Target)
			continue
		}
		h := s.Host(f.Target)
		if stage := h.Stage(f.Stage); stage != nil {
			standIn.Fail(f, h, stage)
		}
	}
}
