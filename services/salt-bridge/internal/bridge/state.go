package bridge

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/internal/salt"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

// How many states a report names.
const (
	maxFailures = 3
	maxChanges  = 50
)

func (b *bridge) state(ctx context.Context, t *worker.Task, p action.SaltStateParams) error {
	// A job in the minion's queue could start long after its try has ended, so the waiting is done here.
	args := map[string]any{"mods": p.States, "queue": false}
	if len(p.Pillar) > 0 {
		args["pillar"] = p.Pillar
	}
	verb := "applying "
	if t.Check {
		verb, args["test"] = "testing ", true
	}
	w := work{function: "state.sls", args: args, doing: verb + strings.Join(p.States, ", "), once: true, resend: p.Resend}
	for j := worker.Memory[job](t); ; j.next() {
		answer, err := b.pursue(ctx, t, j, w)
		if err != nil {
			return err
		}
		switch states, err := answer.States(); {
		case errors.Is(err, salt.ErrBusy): // another job got in first, and this one applied nothing
		case err != nil:
			return worker.Fail(reasonStateError, "%v", err)
		default:
			return judgeStates(t, states, answer.Code)
		}
	}
}

func judgeStates(t *worker.Task, states []salt.State, code int) error {
	var failed, changed []string
	for _, s := range states {
		switch {
		case s.Failed:
			failed = append(failed, s.Name+": "+s.Comment)
		case s.Untried && !t.Check: // `test: True` in the minion's configuration, grains or pillar
			failed = append(failed, s.Name+" was only tested, as on a minion with test: True: "+s.Comment)
		case s.Changed:
			changed = append(changed, s.Name)
		}
	}
	if len(changed) > 0 {
		t.Record("states", first(changed, maxChanges))
	}
	switch {
	case len(failed) > 0:
		return worker.Fail(reasonStateFailed, "%d of %s failed: %s",
			len(failed), countStates(len(states)), strings.Join(first(failed, maxFailures), "; "))
	case code != 0:
		return worker.Fail(reasonStateError, "no state failed, but the minion returned code %d", code)
	case t.Check:
		t.Say("%d of %s would change", len(changed), countStates(len(states)))
	default:
		t.Say("%s succeeded, %d changed", countStates(len(states)), len(changed))
	}
	return nil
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
