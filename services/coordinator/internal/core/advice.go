package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// advise adds to a cause what the operator should do, and the command to type.
func (r *Run) advise(c *api.Cause, first *work) {
	s, retry := first.stage, "muster retry "+r.id
	if c.Targets.Count <= 3 && !r.tracksOutages() { // a limit would leave out the rest of a rollout
		retry += " --limit " + strings.Join(c.Targets.First, ",") // target names need no shell quoting
	}
	switch source := first.faultyStage(); {
	case c.Reason == api.ReasonNoService:
		c.Message = "nobody runs this service"
		c.Advice = "Start the service, or give `muster up` its settings. Do so before the timeout, and the run continues."
		c.Command = "muster-" + s.action.Service.Name
		if s.Via != "" {
			c.Command += " -backend " + s.Via
		}
	case c.Reason == api.ReasonNoSlot:
		c.Advice, c.Command = "Fix the targets that are down. A retry takes them first, and then these:", "muster retry "+r.id
	case c.Reason == api.ReasonWorkerBusy:
		c.Advice = "The wait does not count against the timeout."
	case c.Reason == api.ReasonWorkerFault:
		c.Advice = "This is a bug in the worker, and the worker's log has the details. Check the targets, and then retry:"
		c.Command = retry
	case c.Reason == api.ReasonUnreachable && c.Status == api.Running:
		c.Advice, c.Command = "muster keeps trying to connect until the timeout. See what is wrong:", "muster doctor"
	case c.Reason == api.ReasonUnreachable || c.Reason == api.ReasonWorkerSilent:
		c.Advice, c.Command = "See what is wrong, and retry when it is fixed:", "muster doctor && "+retry
	case c.Reason == api.ReasonOutsideLimit:
		c.Message, c.Advice, c.Command = "the --limit of a retry left this work undone", "To do it:", "muster retry "+r.id
	case source != nil:
		from := source.Name
		if source.Block != "" && (source.Block != s.Block || source.Part != api.PartStages) {
			from = source.Block
		}
		c.Advice = "To have stage " + source.Name + " give its outputs again:"
		c.Command = "muster retry " + r.id + " --from " + from + " --limit " + strings.Join(c.Targets.First, ",")
	case c.Reason == api.ReasonInvalid:
		c.Advice, c.Command = "If a secret or a setting was missing, add it, and then retry:", retry
	case c.Reason == api.ReasonOutcomeUnknown:
		c.Advice, c.Command = "Check whether the change was made. If it was not, or is safe to repeat, retry:", retry
	case c.Status == api.Failed:
		c.Advice, c.Command = "Fix the cause, and then retry:", retry
	case s.isEventWait():
		c.Message = cmp.Or(first.result.Message, "nobody has published its event")
		c.Advice = "To publish the event yourself:"
		c.Command = first.signalCommand()
	}
}

// correction returns the retry for a failure that the plan may have caused, or nil.
func (r *Run) correction(w *work) *api.Correction {
	s, reason, retry := w.stage, w.result.Reason, "muster retry "+r.id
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
			Command: fmt.Sprintf("%s --set %s.%s=%s", retry, s.Name, key, longer),
		}
	case reason == api.ReasonInvalid || reason == api.ReasonMismatch || slices.Contains(s.action.PlanReasons, reason):
		return &api.Correction{
			Advice:  "If the plan is wrong, correct it, and retry" + when + ". The work that succeeded is kept:",
			Command: retry + " --plan PLAN",
		}
	}
	return nil
}
