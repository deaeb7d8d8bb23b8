package simsite

import (
	"slices"

	"github.com/muster-fleet/muster/pkg/worker"
)

// Fault makes a host fail in one stage. If Stage is empty, the host is dead: it never answers, so its tries time out.
type Fault struct {
	Target, Stage string
	// Once makes only the first try fail.
	Once bool
}

// Times returns how many times a simulator should inject the fault: 1 if Once is set, and otherwise always, which is the
// simulator's constant for "every time".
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

// FailsInStage is like Fails, but counts only the faults that name a stage. It ignores dead hosts.
func (s *Site) FailsInStage(t *worker.Task) bool {
	return slices.ContainsFunc(s.Faults, func(f Fault) bool { return f.Stage != "" && f.Applies(t.Target, t.Stage, t.Try) })
}

// ErrSimulated fails a try for which a stand-in has no more realistic fault.
var ErrSimulated = worker.Fail("simulated", "the rehearsal made it fail")

// IsInBlock tells whether a try belongs to an inner stage of a block.
func (s *Site) IsInBlock(t *worker.Task) bool { return s.Host(t.Target).Stage(t.Stage).Block != "" }

// inject passes a fault to every stand-in.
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
