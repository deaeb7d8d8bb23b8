package core

import (
	"cmp"
	"slices"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// A stage with Together opens the tries of all its pending works in a row. Those tries are a cohort. Each names the cohort
// and its size, so the worker knows when it has them all. The works that a retry reopens form a new cohort.

// beginsCohort tells whether the stage's next try would be the first of a cohort.
func (s *stage) beginsCohort() bool { return s.Together && s.unopened == 0 }

// OpensCohort tells whether only some of a cohort's tries have been opened. Nothing should come between them: the worker
// waits for the rest, and another run could lock their hosts.
func (r *Run) OpensCohort() bool {
	return !r.isStopping() && slices.ContainsFunc(r.stages, func(s *stage) bool { return s.unopened > 0 })
}

// awaitsCohort tells whether the stage is held back because some of its pending works could not start yet.
func (s *stage) awaitsCohort() bool {
	return s.beginsCohort() && s.queued < s.tally.Unfinished-s.running
}

// cohortFor returns the cohort of the try that is about to be opened for the work.
func (w *work) cohortFor(taskID string) task.Cohort {
	s := w.stage
	if w.result.Status == api.Running { // an interrupted try is opened again
		return w.cohort
	}
	if !s.beginsCohort() {
		return s.cohort
	}
	cohort := task.Cohort{ID: taskID}
	for _, member := range s.ordered {
		if member.result.Status == api.Pending && cmp.Or(member.checkInputs(), member.checkValues()) == nil {
			cohort.Size++
		}
	}
	return cohort
}

// joinCohort applies the cohort of a work's first try. The cohort is zero in a stage without Together.
func (w *work) joinCohort(cohort task.Cohort) {
	s := w.stage
	if cohort != s.cohort {
		s.cohort, s.unopened = cohort, cohort.Size
	}
	w.cohort, s.unopened = cohort, max(s.unopened-1, 0)
}
