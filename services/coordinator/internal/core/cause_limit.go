package core

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

// This file writes the --limit that picks the targets of one cause, and reads that limit back.

const (
	// causePrefix begins a limit that names a cause by its id, and so is short for any number of targets.
	causePrefix = "cause="
	// maxNamedInLimit is the largest number of targets that a suggested limit names.
	maxNamedInLimit = 3
)

// id identifies a problem. A retry that leaves the problem's targets alone has the problem under the same id.
func (p problem) id() string {
	var stage string
	if p.stage != nil {
		stage = p.stage.Name
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{string(p.status), p.reason, p.subject, stage, p.message}))
	return fmt.Sprintf("%x", sum[:5])
}

// limitFor returns the limit that picks exactly the targets of a problem. It needs no shell quoting.
func (r *Run) limitFor(p problem, targets api.Names) string {
	alsoGroup := func(name string) bool { return len(r.start.Plan.Groups[name]) > 0 }
	if targets.Count > maxNamedInLimit || slices.ContainsFunc(targets.First, alsoGroup) {
		return causePrefix + p.id()
	}
	return strings.Join(targets.First, ",")
}

// targetsOfCause returns the targets that have the problem with this id.
func (r *Run) targetsOfCause(id string) (map[*target]bool, error) {
	problems, affected := r.problems(nil)
	i := slices.IndexFunc(problems, func(p problem) bool { return p.id() == id })
	if i < 0 {
		return nil, api.Errorf(api.CodeConflict,
			"nothing to retry: no target of run %s has the cause %.80q now. `muster why %[1]s` lists the causes", r.id, id)
	}
	return targetsOf(affected[problems[i]]), nil
}

func targetsOf(works []*work) map[*target]bool {
	targets := map[*target]bool{}
	for _, w := range works {
		targets[w.target] = true
	}
	return targets
}

// othersNeedRetry tells whether a retry without a limit would pick more than these works' targets, and the children that
// were lost with them.
func (r *Run) othersNeedRetry(works []*work) bool {
	own := targetsOf(works)
	return slices.ContainsFunc(r.targets, func(t *target) bool {
		return !own[t] && slices.ContainsFunc(t.works, func(w *work) bool { return w.failedItself() || w.stoppedInside() })
	})
}

// stoppedInside tells whether the run stopped this inner work after the target had entered the block.
func (w *work) stoppedInside() bool {
	return w.block != nil && w.result.Reason == api.ReasonRunStopped && w.block.wasTried()
}
