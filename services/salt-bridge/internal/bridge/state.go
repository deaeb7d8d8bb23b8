package bridge

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// How many states a report names.
const (
	maxFailures = 3
	maxChanges  = 50
)

func (b *bridge) state(ctx context.Context, t *worker.Task, p spec.StateParams) error {
	// A job in the minion's queue could start long after its try has ended, so the waiting is done here.
	args := map[string]any{"mods": p.States, "queue": false}
	if len(p.Pillar) > 0 {
		args["pillar"] = p.Pillar
	}
	verb := "applying "
	if t.Check {
		verb, args["test"] = "testing ", true
	}
	w := work{
		function: "state.sls", args: args, doing: verb + strings.Join(p.States, ", "),
		isState: true, resend: p.Resend || t.Check,
	}
	j := worker.Memory[job](t)
	if *j == (job{}) {
		*j = notedJob(t)
	}
	for ; ; j.next() {
		answer, err := b.pursue(ctx, t, j, w)
		if err != nil {
			return err
		}
		states, err := answer.States()
		if errors.Is(err, salt.ErrBusy) { // another job got in first, and this one applied nothing
			continue
		}
		reason := reasonStateError
		if err == nil {
			reason, err = judgeStates(t, p, states, answer.Code)
		}
		switch {
		case err == nil:
			return nil
		case j.fromEarlierTry: // its outcome is known, and this try is the retry that it calls for
		default:
			return worker.Fail(reason, "%v (job %s)", err, j.id)
		}
	}
}

// judgeStates records what the states changed. If the try has failed, it returns the reason and the message.
func judgeStates(t *worker.Task, p spec.StateParams, states []salt.State, code int) (reason string, err error) {
	if len(states) == 0 { // Salt gives this the code of a failed state
		empty := strings.Join(p.States, ", ") + " rendered to no states on this minion"
		if !p.AllowEmpty {
			return reasonStateError, errors.New(empty + "; if that is expected, set allow_empty: true")
		}
		t.Say("%s", empty)
		return "", nil
	}
	var failed, changed []string
	for _, s := range states {
		switch {
		case s.Failed:
			failed = append(failed, s.Name+": "+s.Comment)
		case s.Untried && !t.Check: // `test: True` in the minion's configuration, grains or pillar
			failed = append(failed, s.Name+" was only tested, as on a minion with test: True")
		case s.Changed:
			changed = append(changed, s.Name)
		}
	}
	if len(changed) > 0 {
		t.Record("states", first(changed, maxChanges))
	}
	switch {
	case len(failed) > 0:
		return reasonStateFailed, fmt.Errorf("%d of %s failed: %s",
			len(failed), countStates(len(states)), strings.Join(first(failed, maxFailures), "; "))
	case code != 0:
		return reasonStateError, fmt.Errorf("no state failed, but the minion returned code %d", code)
	case t.Check:
		t.Say("%d of %s would change", len(changed), countStates(len(states)))
	default:
		t.Say("%s succeeded, %d changed", countStates(len(states)), len(changed))
	}
	return "", nil
}

func countStates(n int) string {
	if n == 1 {
		return "1 state"
	}
	return fmt.Sprintf("%d states", n)
}

// first cuts a list to n items, and says how many more there were.
func first(items []string, n int) []string {
	if len(items) <= n {
		return items
	}
	return append(items[:n:n], fmt.Sprintf("and %d more", len(items)-n))
}
