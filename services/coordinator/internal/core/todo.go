package core

import (
	"iter"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// Works yields stages, each with one of its targets.
type Works = iter.Seq2[*plan.Stage, *plan.Target]

// ToDo yields the work that the run has yet to begin.
func (r *Run) ToDo() Works {
	return r.worksThat(func(w *work) bool { return w.result.Status == api.Pending && !w.topLevel().done() })
}

// Reopens yields the work that a retried record would make the run do again.
func (r *Run) Reopens(rec *Record) Works {
	reopened := map[Ref]bool{}
	for _, ref := range rec.Reopened {
		reopened[ref] = true
	}
	return r.worksThat(func(w *work) bool { return reopened[w.ref()] })
}

func (r *Run) worksThat(matches func(*work) bool) Works {
	return func(yield func(*plan.Stage, *plan.Target) bool) {
		for _, s := range r.stages {
			for _, w := range s.works {
				if matches(w) && !yield(s.Stage, w.target.Target) {
					return
				}
			}
		}
	}
}
