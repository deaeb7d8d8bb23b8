package worker

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// A check (--check) changes nothing, so an action sees its target as it is today. A real run would see the target as the
// earlier stages leave it. This file decides when a verdict about today counts, and when the try is unchecked instead.

// Unapplied is an earlier stage that a real run would have finished before this try, and that a check has not carried out.
type Unapplied struct {
	// Stage and Action are the names that the plan uses.
	Stage, Action string
	// Target is the try's target, or one of its ancestors. It is empty if the stage would change only other targets.
	Target string
	// Waits is true if the stage changes nothing itself, but would wait for something that has not happened yet.
	Waits bool
}

// ChangesTarget tells whether the stage would or might change the try's target, or one of its ancestors.
func (u Unapplied) ChangesTarget() bool { return u.Target != "" && !u.Waits }

// Uses tells whether the stage's action starts with one of the prefixes, such as "salt." or "vm.absent".
func (u Unapplied) Uses(prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(u.Action, prefix) })
}

// Unapplied lists the earlier stages whose effects a check cannot see. The target's own stages come first, the latest
// first. Then come its ancestors' stages, and then the stages that would change other targets. In a real run the list is
// empty.
func (t *Task) Unapplied() (list []Unapplied) {
	for _, u := range t.try.msg.Unapplied {
		list = append(list, Unapplied(u))
	}
	return list
}

// DependsOn says which of the stages in [Task.Unapplied] could alter the action's verdict. If any could, a check reports
// the try as unchecked, whether the [Func] succeeds or fails. The default is [Unapplied.ChangesTarget].
//
// Return false for a stage that cannot matter to the action, and for a stage whose effect the Func has worked out itself.
func (t *Task) DependsOn(matters func(Unapplied) bool) { t.try.dependsOn = matters }

// Unchecked returns the error with which a [Func] ends a check's try because it cannot tell what a real run would do. The
// message says why. The changes that the Func has recorded stay in the result. Return it only if [Task.Check] is true.
func Unchecked(format string, args ...any) error {
	return &statusError{status: api.Succeeded, reason: api.ReasonUnchecked, message: fmt.Sprintf(format, args...)}
}

// Certain marks an error from [Fail] as one that neither waiting nor an earlier stage can put right, such as a misspelt
// name. Such an error fails the try even in a check. In a real run, Certain makes no difference.
func Certain(failure error) error { return certainError{failure} }

// IsCertain tells whether an error was marked by [Certain].
func IsCertain(err error) bool { return errors.As(err, new(certainError)) }

type certainError struct{ error }

func (e certainError) Unwrap() error { return e.error }

// Explain puts context before the message of an error from a [Func], as in "context: message". Unlike fmt.Errorf, it
// works for the errors of [Fail], [Waiting] and the like, and keeps their meaning. It returns nil if err is nil.
func Explain(err error, context string) error {
	if err == nil || errors.Is(err, errNotBegun) { // errNotBegun is recognised by its identity, and needs no context
		return err
	}
	state, ok := errors.AsType[*statusError](err)
	if !ok {
		return fmt.Errorf("%s: %w", context, err)
	}
	explained := *state
	explained.message = context + ": " + state.message
	if IsCertain(err) {
		return Certain(&explained)
	}
	return &explained
}

// qualify returns the result to report for an action's verdict. In a check, a verdict becomes unchecked if a real run
// might reach another one. For the result of a real run, qualify changes nothing.
func (t *try) qualify(verdict api.Result) api.Result {
	if !t.msg.Check || verdict.Reason == api.ReasonUnchecked {
		return verdict
	}
	doubt, today := t.doubt(verdict), verdict.Message
	if verdict.Status == api.Failed {
		today = "would fail: " + today
	}
	switch {
	case doubt != "":
		return t.unchecked(strings.TrimSuffix(doubt+"; today: "+today, "; today: "))
	case verdict.Status == api.Failed && verdict.Reason != api.ReasonInvalid && t.handler.effect != action.Changes:
		return t.unchecked("a wait looks only once; today: " + today)
	}
	return verdict
}

// doubt names an earlier stage that could alter a verdict. It returns "" if there is none.
func (t *try) doubt(verdict api.Result) string {
	matters := Unapplied.ChangesTarget
	switch {
	case verdict.Reason == api.ReasonInvalid:
		// A mistake in the parameters stays one, unless it is a {model: …} value that an edit of the model would supply.
		fromModel := t.bound == nil && strings.Contains(verdict.Message, " in the model: ")
		matters = func(u Unapplied) bool { return fromModel && u.Uses(api.ModelService+".") }
	case verdict.Reason == api.ReasonUnreachable: // any earlier stage might be the one that sets the backend up
		matters = func(Unapplied) bool { return true }
	case t.dependsOn != nil:
		matters = t.dependsOn
	}
	list := t.task.Unapplied()
	if i := slices.IndexFunc(list, matters); i >= 0 {
		return t.describe(list[i])
	}
	if verdict.Reason != api.ReasonInvalid && len(list) == task.MaxUnapplied && list[len(list)-1].Target != "" {
		return "too many earlier stages would change the target first" // the list may have been cut short
	}
	return ""
}

// describe names no target, so that a summary can put all the targets with the same message on one line.
func (t *try) describe(u Unapplied) string {
	whom := "the host that it runs on"
	switch u.Target {
	case t.msg.Target:
		whom = "the target"
	case "":
		whom = "other targets"
	}
	if u.Waits {
		return "stage " + u.Stage + " would wait for " + whom + " first"
	}
	return "stage " + u.Stage + " may change " + whom + " first"
}

// wouldWait returns the result of a check's try whose target is not ready yet.
func (t *try) wouldWait(message string) api.Result {
	message = "would wait: " + message
	if doubt := t.doubt(api.Result{}); doubt != "" {
		message = doubt + "; today: " + message
	}
	return t.unchecked(message)
}

func (t *try) unchecked(message string) api.Result {
	return t.end(api.Succeeded, api.ReasonUnchecked, message)
}
