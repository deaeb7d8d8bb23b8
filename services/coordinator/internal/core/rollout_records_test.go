package core_test

import (
	"maps"
	"slices"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// judge checks a record against the rules, and then brings the run's twin up to date.
func (tr *rolloutTrial) judge(rec core.Record) {
	tr.records = append(tr.records, rec)
	if rec.Kind == api.KindStarted {
		tr.judgeStart(rec)
		return
	}
	rt, ref := tr.twinOf(rec.Run), core.Ref{Stage: rec.Stage, Target: rec.Target}
	tr.judgeApprovals(rt, rec)
	switch rec.Kind {
	case api.KindEntered:
		tr.judgeEntry(rt, rec)
	case api.KindTry:
		if rt.rows[ref].Status != api.Running {
			tr.judgeFirstTry(rt, rec)
		}
	case api.KindEnded:
		if s := rt.stage(rec.Stage); s.Block != "" {
			tr.judgeInnerEnd(rt, s, rec)
		} else if rt.visits[ref] != nil {
			tr.judgeLeaving(rt, s, rec)
		} else {
			tr.judgeSkip(rt, s, rec)
		}
		rt.rows[ref] = *rec.Result
	case api.KindGate:
		rt.gates[rec.Stage] = true
	case api.KindPaused, api.KindResumed:
		rt.paused = rec.Kind == api.KindPaused
	case api.KindStopping:
		if rt.stop == "" {
			timedOut := rec.Status == api.Failed && rt.approvalTimedOut(rec.Time)
			tr.expect(timedOut || (rec.Status == api.Failed) == rt.limitBreached(), "the run stops as %s", rec.Status)
			tr.expect(rec.Stage == "" || rt.stage(rec.Stage).Block == "", "an inner stage has no limit to stop the run")
			rt.stop = rec.Status
		}
		rt.stopNow = rt.stopNow || rec.Now
	case api.KindRetried:
		tr.saw("a retry within a run")
		clear(rt.gates)
		for _, ref := range rec.Reopened {
			tr.expect(rt.rows[ref].Status != api.Running, "%v is reopened while it runs", ref)
			tr.judgeRedo(rt, ref, rt.rows[ref])
			delete(rt.rows, ref)
		}
	case api.KindExtended:
		for ref, h := range rt.history {
			if rec.Target == "" && h.soakUntil.After(rec.Time.Add(-rec.By)) {
				h.soakUntil = h.soakUntil.Add(rec.By)
				rt.history[ref] = h
			}
		}
	case api.KindFinished:
		tr.expect(len(rt.visits) == 0, "the run ends with targets inside")
		tr.expect(rec.Status == rt.finalStatus(), "the run ends %s, not %s", rec.Status, rt.finalStatus())
		tr.saw("a run that ends " + string(rec.Status))
	}
	if rt.stopNow {
		tr.cutVisitsShort(rt)
	}
}

func (tr *rolloutTrial) judgeStart(rec core.Record) {
	start, limited := rec.Start, *rec.Start.Plan
	limited.Stages = slices.Clone(limited.Stages)
	for i, s := range limited.Stages {
		limited.Stages[i].Targets = slices.DeleteFunc(slices.Clone(s.Targets), func(t int) bool {
			return len(start.Only) > 0 && !slices.Contains(start.Only, t)
		})
	}
	rt := &rolloutTwin{
		twin: twin{&limited}, id: rec.Run, check: start.Check, others: &tr.twins,
		rows: map[core.Ref]api.Result{}, gates: map[string]bool{}, visits: map[core.Ref]*visit{},
		history: map[core.Ref]history{}, mostInside: map[windowKey]int{}, firstEntry: map[string]time.Time{},
		requests: map[string]twinRequest{}, approved: map[string]int{},
	}
	tr.twins = append(tr.twins, rt)
	if start.RetryOf == "" {
		return
	}
	tr.saw("a retry of a finished run")
	before := tr.twinOf(start.RetryOf)
	rt.history = maps.Clone(before.history)
	for _, kept := range start.Kept {
		rt.rows[kept.Ref] = kept.Result
		if kept.Result.Reason == api.ReasonOutsideLimit {
			s := rt.stage(kept.Stage)
			excuse := before.excuse(s, rt.target(kept.Target))
			isLost := excuse == api.ReasonLostEarlier || excuse == api.ReasonParentFailed
			tr.expect(!isLost || len(s.MaxUnavailable) == 0, "%v was lost, but gives up its slot", kept.Ref)
			h := rt.history[kept.Ref]
			h.soakUntil = time.Time{}
			rt.history[kept.Ref] = h
		}
	}
	for _, ref := range rt.refs() {
		if row, ok := before.rows[ref]; ok && !rt.rows[ref].Status.Final() {
			tr.judgeRedo(rt, ref, row)
		}
	}
}

// judgeRedo checks that a retry repeats work that succeeded only if `--from` asks for it, or as a part of a block.
func (tr *rolloutTrial) judgeRedo(rt *rolloutTwin, ref core.Ref, old api.Result) {
	s := rt.stage(ref.Stage)
	if s.Block == "" {
		tr.expect(old.Status != api.Succeeded || tr.from != "", "%v is redone after it succeeded", ref)
		return
	}
	block := core.Ref{Stage: s.Block, Target: ref.Target}
	position := rt.index(s.Name) - rt.index(s.Block) - 1
	if h := rt.history[block]; s.Part == api.PartStages && position < h.resumeAt && tr.from != "" {
		tr.saw("--from within a block")
		tr.expect(position == 0 || h.down, "%v is in service, and skips the start of its block", ref)
		h.resumeAt = position
		rt.history[block] = h
	}
}

func (rt *rolloutTwin) target(name string) int {
	return slices.IndexFunc(rt.Targets, func(t plan.Target) bool { return t.Name == name })
}

// judgeEntry handles a target that enters a block, or starts a plain stage.
func (tr *rolloutTrial) judgeEntry(rt *rolloutTwin, rec core.Record) {
	s, target := rt.stage(rec.Stage), rt.target(rec.Target)
	ref, obstacle := rt.ref(s, target), rt.obstacle(s, target, rec.Time)
	tr.expect(obstacle == "", "%v starts in spite of: %s", ref, obstacle)
	tr.expect(!rt.limitBreached(), "%v starts after a breach", ref)
	tr.expect(!rt.needsApproval(s, target), "%v starts without approval", ref)
	if s.IsBlock() || len(s.MaxUnavailable) > 0 {
		next := rt.mayGoNext(s, rec.Time)
		tr.expect(slices.Contains(next, target), "%v starts before the targets %v", ref, next)
	}
	if rt.holdsSlot(s, target) {
		tr.saw("a target that enters on the slot that it holds")
	}
	v := &visit{}
	if s.IsBlock() {
		v.todo = slices.Concat(rt.part(s, api.PartStages)[rt.history[ref].resumeAt:], rt.part(s, api.PartAlways))
		if rt.rows[rt.ref(rt.Stages[s.Inner[0]], target)].Reason == api.ReasonAlreadyDeployed {
			v.deployed, v.todo = true, rt.part(s, api.PartAlways)
		}
	}
	rt.visits[ref], rt.rows[ref] = v, api.Result{Status: api.Running}

	if rt.firstEntry[s.Name].IsZero() {
		rt.firstEntry[s.Name] = rec.Time
	}
	everyone := slices.DeleteFunc(slices.Clone(s.Targets), func(t int) bool { return !rt.inside(s, t) })
	for _, w := range append(rt.windowsOf(s, target), slots{windowKey: windowKey{stage: s.Name}, inside: everyone}) {
		rt.mostInside[w.windowKey] = max(rt.mostInside[w.windowKey], len(w.inside))
	}
}

func (tr *rolloutTrial) judgeFirstTry(rt *rolloutTwin, rec core.Record) {
	s, ref := rt.stage(rec.Stage), core.Ref{Stage: rec.Stage, Target: rec.Target}
	tr.expect(rec.StageDeadline.Sub(rec.Time) == s.Timeout, "%v does not get its whole timeout", ref)
	if s.Block == "" {
		tr.judgeEntry(rt, rec)
		return
	}
	v := rt.visits[core.Ref{Stage: s.Block, Target: rec.Target}]
	tr.expect(v != nil, "%v starts outside its block", ref)
	tr.expect(len(v.todo) > 0 && v.todo[0].Name == s.Name, "%v starts out of turn", ref)
	v.tried = v.tried || s.Part == api.PartStages
	rt.rows[ref] = api.Result{Status: api.Running}
}

func (tr *rolloutTrial) judgeInnerEnd(rt *rolloutTwin, s plan.Stage, rec core.Record) {
	block, blockRef := rt.stage(s.Block), core.Ref{Stage: s.Block, Target: rec.Target}
	v, h, result := rt.visits[blockRef], rt.history[blockRef], rec.Result
	if rt.rows[core.Ref{Stage: s.Name, Target: rec.Target}].Status != api.Running {
		isDue := v != nil && slices.ContainsFunc(v.todo, func(next plan.Stage) bool { return next.Name == s.Name })
		tr.expect(!isDue && result.Status != api.Succeeded, "%s ends %s without a try", rec.Target, s.Name)
		return
	}
	v.todo = v.todo[1:]
	hasFailed := result.Status == api.Failed && !s.IgnoreErrors
	if hasFailed && v.failure == nil {
		v.failure = result
	}
	tr.expect(result.Status != api.Skipped || (rt.stopNow && s.Part == api.PartStages), "%s is cut short", s.Name)
	switch {
	case s.Part == api.PartAlways:
		v.alwaysFailed = v.alwaysFailed || hasFailed
	case s.Part == api.PartRollback:
		h.resumeAt, v.rollbackFailed = 0, v.rollbackFailed || result.Status == api.Failed
		if hasFailed {
			tr.saw("a rollback that fails")
			v.todo = rt.part(block, api.PartAlways)
		}
	case hasFailed || result.Status == api.Skipped:
		v.unfinished, v.todo = true, slices.Concat(rt.part(block, api.PartRollback), rt.part(block, api.PartAlways))
	case result.Reason == api.ReasonAlreadyDeployed:
		tr.saw("a machine found deployed inside a block")
		v.deployed, v.todo = true, rt.part(block, api.PartAlways)
	default:
		h.resumeAt++
	}
	rt.history[blockRef] = h
}

// cutVisitsShort drops the `stages` that have not begun, after `cancel --now`.
func (tr *rolloutTrial) cutVisitsShort(rt *rolloutTwin) {
	for ref, v := range rt.visits {
		if len(v.todo) == 0 || v.todo[0].Part != api.PartStages {
			continue
		}
		if rt.rows[core.Ref{Stage: v.todo[0].Name, Target: ref.Target}].Status == api.Running {
			continue
		}
		tr.saw("a target stopped halfway")
		block := rt.stage(ref.Stage)
		v.unfinished, v.todo = true, rt.part(block, api.PartAlways)
		v.untouched = !v.tried && !rt.history[ref].down
		if !v.untouched {
			v.todo = append(rt.part(block, api.PartRollback), v.todo...)
		}
	}
}

// judgeLeaving handles a target that leaves a block, or ends a plain stage that it has started.
func (tr *rolloutTrial) judgeLeaving(rt *rolloutTwin, s plan.Stage, rec core.Record) {
	ref, result := core.Ref{Stage: rec.Stage, Target: rec.Target}, rec.Result
	v, h := rt.visits[ref], rt.history[ref]
	delete(rt.visits, ref)
	h.failed = result.Status == api.Failed
	h.down = (h.failed || result.Status == api.Skipped) && len(s.MaxUnavailable) > 0 && !s.IgnoreErrors
	if s.IsBlock() {
		tr.expect(len(v.todo) == 0, "%v leaves with %d stages to run", ref, len(v.todo))
		want := api.Result{Status: api.Succeeded}
		switch {
		case v.failure != nil:
			want = *v.failure
		case v.unfinished:
			want = api.Result{Status: api.Skipped, Reason: api.ReasonRunStopped}
		case v.deployed:
			want = api.Result{Status: api.Ignored, Reason: api.ReasonAlreadyDeployed}
		}
		tr.expect(outcome(*result) == outcome(want), "%v leaves as %s, not %s", ref, outcome(*result), outcome(want))
		h.rolledBack = v.unfinished && !v.untouched && !v.rollbackFailed && len(rt.part(s, api.PartRollback)) > 0
		h.down = v.alwaysFailed || (v.unfinished && !v.untouched && !h.rolledBack)
		if h.rolledBack {
			tr.saw("a rollback that works")
		}
		if rt.stop != "" {
			tr.saw("a target that leaves after a stop")
		}
	}
	if !rt.check {
		h.soakUntil = rec.Time.Add(s.Soak)
	}
	rt.history[ref] = h
}

// judgeSkip handles a target whose block or plain stage ends before it has begun.
func (tr *rolloutTrial) judgeSkip(rt *rolloutTwin, s plan.Stage, rec core.Record) {
	target, reason := rt.target(rec.Target), rec.Result.Reason
	justified := reason != "" && reason == rt.excuse(s, target)
	switch reason {
	case api.ReasonRunStopped:
		justified = rt.stop != ""
	case api.ReasonLostEarlier: // after a stop, a failure counts before the target has left its block
		justified = justified || (rt.stop != "" && rt.lost(rt.bestCase(), rec.Target, rt.earlier(rt.index(s.Name))))
	case api.ReasonIgnored:
		justified = slices.Contains(s.Ignored, target)
	case api.ReasonNoSlot:
		justified = justified || (rt.excuse(s, target) == "" && rt.neverGetsSlot(s, target))
	}
	tr.expect(justified, "%s ends %s as %s; the twin has %q", rec.Target, s.Name, reason, rt.excuse(s, target))
	tr.saw("a target that ends as " + reason)
	h := rt.history[rt.ref(s, target)]
	h.failed, h.soakUntil = false, time.Time{}
	rt.history[rt.ref(s, target)] = h
}

func outcome(result api.Result) string {
	if result.Status == api.Succeeded { // the reason only says whether a check could judge the work
		return string(result.Status)
	}
	return string(result.Status) + " " + result.Reason
}

// judgeRest checks a run at a moment when the core has nothing more to decide.
func (tr *rolloutTrial) judgeRest(rt *rolloutTwin) {
	tr.expect(rt.stop != "" || !rt.limitBreached(), "%s goes on after a breach", rt.id)
	tr.expect(!rt.approvalTimedOut(tr.now), "%s goes on after a request has timed out", rt.id)
	for _, i := range rt.outer() {
		s := rt.Stages[i]
		for _, target := range s.Targets {
			obstacle := rt.obstacle(s, target, tr.now)
			if _, isOpen := rt.openRequest(s); isOpen && obstacle == "" {
				obstacle = "approval"
			}
			tr.expect(obstacle != "", "%v of %s could start, but waits", rt.ref(s, target), rt.id)
			tr.saw("a wait for " + obstacle)
		}
	}
	for ref, v := range rt.visits {
		if s := rt.stage(ref.Stage); s.IsBlock() {
			isAtWork := len(v.todo) > 0 && rt.rows[core.Ref{Stage: v.todo[0].Name, Target: ref.Target}].Status == api.Running
			tr.expect(isAtWork, "%v of %s is inside, but has no work", ref, rt.id)
		}
	}
	for _, m := range tr.open() {
		if m.Run == rt.id {
			s := rt.stage(m.Stage)
			mustStop := (s.Block == "" && rt.stop != "") || (s.Part == api.PartStages && rt.stopNow)
			tr.expect(m.Stop == mustStop, "the task of %s in %s has Stop: %t", m.Target, m.Stage, m.Stop)
			tr.expect(rt.rows[core.Ref{Stage: m.Stage, Target: m.Target}].Status == api.Running, "a task outlives its work")
		}
	}
}

// judgeReport compares a run's report and rows with the twin's.
func (tr *rolloutTrial) judgeReport(rt *rolloutTwin) {
	report, rows, outOfService := tr.run(rt.id).Report(), tr.rows(rt.id), map[string]bool{}
	tr.expect(report.Paused == (rt.paused && report.Status == api.Running), "the report has paused: %t", report.Paused)
	for i, s := range rt.Stages {
		for _, target := range s.Targets {
			ref := rt.ref(s, target)
			row, want, h := rows[[2]string{ref.Stage, ref.Target}], rt.rows[ref], rt.history[ref]
			tr.expect(!want.Status.Final() || outcome(row.Result) == outcome(want), "%v is %s", ref, outcome(row.Result))
			tr.expect(!report.Status.Final() || row.Status.Final(), "%v is %s in a finished run", ref, row.Status)
			isOut := h.down && !rt.inside(s, target) && !rt.check
			tr.expect(row.OutOfService == isOut, "%v has out_of_service: %t", ref, row.OutOfService)
			tr.expect(!want.Status.Final() || !row.RolledBack || h.rolledBack, "%v is shown as rolled back", ref)
			if row.OutOfService {
				outOfService[ref.Target] = true
			}
		}
		rollout := report.Stages[i].Rollout
		isRollout := s.IsBlock() || len(s.MaxUnavailable) > 0 || s.Soak > 0 || len(s.OnlyDuring) > 0
		tr.expect((rollout != nil) == isRollout, "%s has the rollout %v", s.Name, rollout)
		if isRollout {
			tr.judgeRollout(rt, s, rollout)
		}
	}
	tr.expect(report.OutOfService.Count == len(outOfService), "out of service: %v, not %v", report.OutOfService, outOfService)
}

func (tr *rolloutTrial) judgeRollout(rt *rolloutTwin, s plan.Stage, got *api.Rollout) {
	type figures struct{ inside, mostInside, waiting, batch, batches int }
	type windowFigures struct{ inside, down, mostInside int }
	want := figures{mostInside: rt.mostInside[windowKey{stage: s.Name}], batches: len(rt.batches(s))}
	ended, _ := rt.currentBatch(s)
	want.batch = min(ended+1, want.batches)
	wantWindows, gotWindows := map[windowKey]windowFigures{}, map[windowKey]windowFigures{}
	for _, target := range rt.order(s) {
		if rt.inside(s, target) {
			want.inside++
		} else if !rt.done(s, target) {
			want.waiting++
		}
		for _, w := range rt.windowsOf(s, target) {
			// The report shows a target that was lost earlier only once its row in this stage says so.
			down := slices.DeleteFunc(w.down, func(t int) bool { return !rt.done(s, t) && !rt.history[rt.ref(s, t)].down })
			wantWindows[w.windowKey] = windowFigures{len(w.inside), len(down), rt.mostInside[w.windowKey]}
		}
	}
	for _, w := range got.Windows {
		gotWindows[windowKey{s.Name, w.Key, w.Scope, w.Max}] = windowFigures{w.Inside.Count, w.Down.Count, w.MostInside}
	}
	gotFigures := figures{got.InsideCount, got.MostInside, got.Waiting, got.Batch, got.Batches}
	tr.expect(gotFigures == want, "%s of %s has %+v, not %+v", s.Name, rt.id, gotFigures, want)
	tr.expect(maps.Equal(gotWindows, wantWindows), "%s of %s has\n%+v, not\n%+v", s.Name, rt.id, gotWindows, wantWindows)
	tr.expect(got.Finished.IsZero() == (want.inside+want.waiting > 0 || got.Started.IsZero()), "%s has the wrong end", s.Name)
	tr.expect(got.Started.Equal(rt.firstEntry[s.Name]), "%s of %s started at %s", s.Name, rt.id, got.Started)
	tr.expect(len(got.Inside) == want.inside, "%s of %s lists %v as inside", s.Name, rt.id, got.Inside)
	for _, inside := range got.Inside {
		v := rt.visits[core.Ref{Stage: s.Name, Target: inside.Name}]
		tr.expect(v != nil && (!s.IsBlock() || v.todo[0].Name == inside.Stage), "%s lists %v as inside", s.Name, inside)
	}
}
