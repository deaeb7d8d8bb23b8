package simsite

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// Host is a target of the plan.
type Host struct {
	*plan.Target
	// Stages lists the stages that act on the host, in the plan's order. It has a block's inner stages, but not the block.
	Stages []*plan.Stage

	upAt atomic.Pointer[time.Time] // when the host finishes booting; nil until it starts to boot
}

// Stage returns the stage of that name, or nil if no such stage acts on the host.
func (h *Host) Stage(name string) *plan.Stage {
	if i := slices.IndexFunc(h.Stages, func(s *plan.Stage) bool { return s.Name == name }); i >= 0 {
		return h.Stages[i]
	}
	return nil
}

// Has tells whether any of the host's stages has the action.
func (h *Host) Has(action string) bool {
	return slices.ContainsFunc(h.Stages, func(s *plan.Stage) bool { return s.Action == action })
}

// NormalStages returns the stages that act on the host if nothing fails. These are all but the rollback stages.
func (h *Host) NormalStages() []*plan.Stage {
	return slices.DeleteFunc(slices.Clone(h.Stages), func(s *plan.Stage) bool { return s.Part == api.PartRollback })
}

// IsUp tells whether the host has finished booting by that time.
func (h *Host) IsUp(now time.Time) bool {
	upAt := h.upAt.Load()
	return upAt != nil && !now.Before(*upAt)
}
