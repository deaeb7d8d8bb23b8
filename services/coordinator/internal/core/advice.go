package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// advise adds to a cause what the operator should do, and the command to type. works are those that have the problem.
func (r *Run) advise(c *api.Cause, p problem, works []*work) {
	first := works[0]
	s, retry := first.stage, "muster retry "+r.id
	switch {
	case c.Status == api.Failed:
		r.adviseOnFailure(c, p, works)
		return
	case c.Reason == api.ReasonNoService:
		c.Message = "nobody runs this service"
		c.Advice = "Start the service, or give `muster up` its settings. Do so before the timeout, and the run continues."
		c.Command = "muster-" + s.action.Service.Name
		if s.Via != "" {
			c.Command += " -backend " + s.Via
		}
	case c.Reason == api.ReasonNoSlot:
		c.Advice = "Fix the targets that are down. A retry takes all that failed first, and then these:"
		c.Command = r.afterStop(retry)
	case c.Reason == api.ReasonRunStopped:
		c.Message = "the run was cancelled before this work was done"
		c.Advice, c.Command = "To do the rest of the run, and retry every target that failed:", r.afterStop(retry)
	case c.Reason == api.ReasonOutsideLimit:
		if r.othersNeedRetry(works) {
			retry += " --limit " + r.limitFor(p, c.Targets)
		}
		c.Message, c.Advice, c.Command = "the --limit of a retry left this work undone", "To do it:", r.afterStop(retry)
	case c.Reason == api.ReasonWorkerBusy:
		c.Advice = "The wait does not count against the timeout."
	case c.Reason == api.ReasonUnreachable:
		c.Advice, c.Command = "muster keeps trying to connect until the timeout. See what is wrong:", "muster doctor"
	case s.isEventWait() && first.taskID != "":
		c.Message = cmp.Or(first.result.Message, "nobody has published its event")
		c.Advice, c.Command = "To publish the event yourself:", first.signalCommand()
		if len(works) > 1 {
			c.Advice = "To publish the event of " + first.target.Name + " yourself:"
		}
	}
}

// adviseOnFailure offers a retry of exactly the cause's targets, if the coordinator would accept that retry.
func (r *Run) adviseOnFailure(c *api.Cause, p problem, works []*work) {
	inside := slices.ContainsFunc(works, func(w *work) bool { return w.topLevel().isInsideBlock() })
	if !slices.ContainsFunc(works, (*work).canBeRetried) {
		if inside && !works[0].stage.IgnoreErrors {
			c.Advice = "A target can be retried once its block's rollback and always stages have ended."
		}
		return
	}
	// A limit leaves out the rest of a rollout or of a correction, so those get a limit only if they need one. A cancelled
	// run always needs one, or the retry would also do what was cancelled. So does a command that waits for the run's end,
	// because other targets may fail until then.
	limit := r.limitFor(p, c.Targets)
	limited, needsLimit := "muster retry "+r.id+" --limit "+limit, r.wasCancelled() || r.othersNeedRetry(works)
	retry, corrected := limited, limited
	if !needsLimit && r.tracksOutages() && (r.Finished() || !r.isStopping()) {
		retry = "muster retry " + r.id
	}
	if !needsLimit && r.Finished() {
		corrected = "muster retry " + r.id
	}
	switch first, source := works[0], works[0].faultyStage(); {
	case c.Reason == api.ReasonWorkerFault:
		c.Advice = "This is a bug in the worker, and the worker's log has the details. Check the targets, and then retry:"
	case c.Reason == api.ReasonUnreachable || c.Reason == api.ReasonWorkerSilent:
		c.Advice, retry = "See what is wrong, and retry when it is fixed:", "muster doctor && "+retry
	case source != nil:
		from := source.Name
		if source.Block != "" && (source.Block != first.stage.Block || source.Part != api.PartStages) {
			from = source.Block
		}
		c.Advice = "To have stage " + source.Name + " give its outputs again:"
		retry = "muster retry " + r.id + " --from " + from + " --limit " + limit
		if _, _, err := r.selectForRetry(limit, from); err != nil && !r.isStopping() { // a target is still at work
			retry = r.afterEnd(retry)
		}
	case c.Reason == api.ReasonInvalid:
		c.Advice = "If a secret or a setting was missing, add it, and then retry:"
	case c.Reason == api.ReasonOutcomeUnknown:
		c.Advice = "Check whether the change was made. If it was not, or is safe to repeat, retry:"
	default:
		c.Advice = "Fix the cause, and then retry:"
	}
	if inside && !r.isStopping() {
		c.Advice = "A retry leaves out the targets that are still inside the block. " + c.Advice
	}
	c.Command, c.Correction = r.afterStop(retry), r.correction(works[0], corrected)
}

// canBeRetried tells whether a retry of the target would reopen this failed work, now or once a stopping run has ended.
func (w *work) canBeRetried() bool {
	top := w.topLevel()
	if top.isInsideBlock() {
		return w.run.isStopping() && !w.stage.IgnoreErrors
	}
	return top.result.Status == api.Failed || top.result.Reason == api.ReasonRunStopped
}

func (r *Run) wasCancelled() bool { return r.isStopping() && r.stop.Status == api.Cancelled }

// afterEnd makes a command wait until the run has ended. The exit code of `muster watch` is the verdict, so the
// commands are joined by a semicolon.
func (r *Run) afterEnd(command string) string {
	if r.Finished() {
		return command
	}
	return "muster watch " + r.id + "; " + command
}

// afterStop is afterEnd for a retry, which only a stopping run refuses.
func (r *Run) afterStop(command string) string {
	if r.isStopping() || r.breach != nil {
		return r.afterEnd(command)
	}
	return command
}

// correction extends a retry for a failure that the plan may have caused. It returns nil for any other failure.
func (r *Run) correction(w *work, retry string) *api.Correction {
	s, reason := w.stage, w.result.Reason
	when := ""
	if !r.Finished() {
		when = " when the run has ended"
	}
	switch {
	case reason == api.ReasonTimeout:
		key, limit := "timeout", s.Timeout
		if s.TryTimeout > 0 && s.TryTimeout < s.Timeout {
			key, limit = "try_timeout", s.TryTimeout
		}
		longer := task.Span(max(2*limit, time.Minute))
		return &api.Correction{
			Advice:  fmt.Sprintf("If the %s of %s is too short, retry with a longer one%s:", key, task.Span(limit), when),
			Command: r.afterEnd(fmt.Sprintf("%s --set %s.%s=%s", retry, s.Name, key, longer)),
		}
	case reason == api.ReasonInvalid || reason == api.ReasonMismatch || slices.Contains(s.action.PlanReasons, reason):
		return &api.Correction{
			Advice: "If the plan is wrong, correct it, and retry" + when +
				", with its file for PLAN. The work that succeeded is kept:",
			Command: r.afterEnd(retry + " --plan PLAN"),
		}
	}
	return nil
}
