package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// This file compares a corrected plan with the run that it corrects. It refuses what would be unsafe, and describes what
// the operator may not expect. In each method, r has the corrected plan, and finished is the run before it.

// checkCorrection returns the reason to refuse the correction, or nil.
func (r *Run) checkCorrection(finished *Run) error {
	if err := cmp.Or(r.checkTargets(finished), r.checkApprovalsKept(finished)); err != nil {
		return err
	}
	for _, s := range finished.stages {
		for _, old := range s.works {
			if err := cmp.Or(checkWork(old, r.counterpart(old)), r.checkLeftHalfway(old)); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkTargets refuses a name whose letter case has changed, and the targets of a wholly different site.
func (r *Run) checkTargets(finished *Run) error {
	lowered, shared := map[string]string{}, false
	for _, t := range r.targets {
		lowered[strings.ToLower(t.Name)] = t.Name
		shared = shared || finished.byName[t.Name] != nil
	}
	for _, t := range finished.targets {
		succeeded := slices.ContainsFunc(t.works, func(w *work) bool { return w.result.Status == api.Succeeded })
		if name := lowered[strings.ToLower(t.Name)]; succeeded && name != "" && name != t.Name {
			return api.Errorf(api.CodeBadPlan, "%s is spelt %s in the run; keep that spelling, or its work would be repeated",
				name, t.Name)
		}
		if succeeded && !shared {
			return api.Errorf(api.CodeBadPlan,
				"the corrected plan has none of the run's targets; for other targets, start a new run")
		}
	}
	return nil
}

// checkWork refuses a correction that would forget a target that is down, or misread a result. w is the corrected
// plan's counterpart of old, or nil.
func checkWork(old, w *work) error {
	switch {
	case old.isOutOfService() && (w == nil || w.excluded || !samePlace(old.stage, w.stage)):
		return api.Errorf(api.CodeBadPlan, "%s is out of service in stage %s, so the corrected plan must keep it in that stage. "+
			"To let other targets go on without it, raise max_unavailable", old.target.Name, old.stage.Name)
	case w != nil && old.result.Status == api.Succeeded && !samePlace(old.stage, w.stage):
		return api.Errorf(api.CodeBadPlan, "stage %s has succeeded for %s, and cannot move into or out of a block. "+
			"Leave it where it was, or give it a new name to have it run again", old.stage.Name, old.target.Name)
	}
	return nil
}

// leftOutInner returns the `stages` and `always` stages of a block that the corrected plan no longer has for a target
// that is out of service. It returns those that the target has done apart from those that it has yet to do.
func (r *Run) leftOutInner(block *work) (done, toDo []string) {
	for _, old := range block.inner {
		w := r.counterpart(old)
		switch {
		case !block.isOutOfService() || old.excluded || old.stage.Part == api.PartRollback || (w != nil && !w.excluded):
		case old.result.Status == api.Succeeded && old.stage.Part == api.PartStages:
			done = append(done, old.stage.Name)
		default:
			toDo = append(toDo, old.stage.Name)
		}
	}
	return done, toDo
}

// checkLeftHalfway refuses to leave out both a stage that a target has done and one that it has yet to do. They may be a
// pair, such as drain and undrain. The target would then stay drained, and count as back in service.
func (r *Run) checkLeftHalfway(block *work) error {
	done, toDo := r.leftOutInner(block)
	if done == nil || toDo == nil {
		return nil
	}
	return api.Errorf(api.CodeBadPlan,
		"%s is out of service: it has done stage %s, and has yet to do stage %s. The corrected "+
			"plan leaves out both, so it might not bring %[1]s back. Retry %[1]s first, with a plan that has %[3]s",
		block.target.Name, done[0], toDo[0])
}

// describeTargets returns a warning for the targets that the corrected plan adds, and one for those that it drops. It also
// names the stages that targets which are out of service will no longer do.
func (r *Run) describeTargets(finished *Run) (warnings []string) {
	var added, outside, failed, dropped []string
	for _, t := range r.targets {
		switch {
		case finished.byName[t.Name] != nil:
		case len(finished.start.Only) > 0:
			outside = append(outside, t.Name)
		default:
			added = append(added, t.Name)
		}
	}
	for _, t := range finished.targets {
		if r.byName[t.Name] == nil && slices.ContainsFunc(t.works, (*work).lost) {
			failed = append(failed, t.Name+" (failed)")
		} else if r.byName[t.Name] == nil && len(t.works) > 0 {
			dropped = append(dropped, t.Name)
		}
		for _, w := range t.works {
			if _, toDo := r.leftOutInner(w); toDo != nil {
				warnings = append(warnings, fmt.Sprintf("%s is out of service, and will count as back in service without stage %s",
					t.Name, strings.Join(toDo, ", ")))
			}
		}
	}
	say := func(text string, names []string) {
		if len(names) > 0 {
			warnings = append(warnings, text+brief.Join(names, 10))
		}
	}
	say("the corrected plan adds these targets: ", added)
	say("the run began with --limit, so it leaves out the new targets: ", outside)
	say("the corrected plan drops these targets, and their results with them: ", append(failed, dropped...))
	return warnings
}

// describeKept returns a warning for each stage that a retry does not redo for some targets, although the corrected plan
// asks for something else than was done. again holds the works that the retry does redo.
func (r *Run) describeKept(finished *Run, again map[*work]bool) (warnings []string) {
	for _, s := range r.stages {
		var changed, missed []string
		for _, w := range s.works {
			switch {
			case again[w] || w.excluded || s.IsBlock():
			case w.added && w.block != nil && w.block.result.Status == api.Succeeded && s.Part != api.PartRollback:
				missed = append(missed, w.target.Name)
			case w.result.Status == api.Succeeded && !reflect.DeepEqual(w.request(), finished.counterpart(w).request()):
				changed = append(changed, w.target.Name)
			}
		}
		if len(changed) > 0 {
			warnings = append(warnings, fmt.Sprintf("stage %s now has other parameters, but is not repeated for %s. %s",
				s.Name, brief.Join(changed, 5), s.howToRedo(changed)))
		}
		if len(missed) > 0 {
			warnings = append(warnings, fmt.Sprintf(
				"stage %s is new, but does not run for the targets that have left block %s: %s. %s",
				s.Name, s.Block, brief.Join(missed, 5), s.howToRedo(missed)))
		}
	}
	return warnings
}

// request returns what a work asks of its worker, in a form that can be compared.
func (w *work) request() []any {
	t, s := w.target, w.stage
	params := t.Params(s.Stage)
	for key, stored := range action.Merge(s.With, t.With[s.Name]) {
		if params[key] == nil { // it has a value from the run
			params[key] = stored
		}
	}
	data, _ := json.Marshal(params) // this gives equal JSON the same spelling
	return []any{s.Action, s.Via, t.Address, t.Parent, string(data)}
}

func (s *stage) howToRedo(targets []string) string {
	limit := "PATTERN, where the pattern picks those targets"
	if len(targets) <= 5 {
		limit = strings.Join(targets, ",")
	}
	return fmt.Sprintf("To redo that work, repeat this command with --from %s --limit %s", cmp.Or(s.Block, s.Name), limit)
}
