package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// The maximum numbers of failed states and of changes that a report lists.
const (
	maxFailures = 3
	maxChanges  = 50
)

// hiddenByNoLog takes the place of a minion's error in the message of a stage that has no_log.
const hiddenByNoLog = "no_log hides the error"

// highstate implements salt.highstate.
func (b *bridge) highstate(ctx context.Context, t *worker.Task, p spec.HighstateParams) error {
	return b.state(ctx, t, spec.StateParams{
		SaltEnv: p.SaltEnv, PillarEnv: p.PillarEnv, Exclude: p.Exclude, Pillar: p.Pillar,
		Resend: p.Resend, AllowEmpty: p.AllowEmpty,
	})
}

// state implements salt.state. Without p.States, it applies the highstate.
func (b *bridge) state(ctx context.Context, t *worker.Task, p spec.StateParams) error {
	w := stateJob(p, t.Check)
	j := currentJob(t)
	if err := b.findFormat1Job(ctx, t, j, w); err != nil {
		return err
	}
	for ; ; j.next() {
		answer, err := b.advanceJob(ctx, t, j, w)
		if err != nil {
			return err
		}
		states, err := answer.States()
		// Another state job started first, so this job applied nothing. Send a new job.
		if errors.Is(err, salt.ErrBusy) {
			continue
		}
		writeOutput(t, j, answer)
		if t.NoLog() {
			states, err = anonymous(states, err)
		}
		reason := spec.ReasonStateError
		if err == nil {
			reason, err = judgeStates(t, p, states, answer.Code)
		}
		switch {
		case err == nil:
			return nil
		case j.fromEarlierTry:
			// The failed job belongs to the previous try. This try is the retry, so it applies the states again.
		default:
			noteFailure(ctx, t, j)
			return worker.Fail(reason, "%v (job %s)", err, j.id)
		}
	}
}

func stateJob(p spec.StateParams, check bool) jobSpec {
	// Do not use Salt's queue: a queued job could start long after its try has ended. The bridge waits for a busy minion
	// itself.
	function, kwargs := "state.highstate", map[string]any{"queue": false}
	if len(p.States) > 0 {
		function, kwargs["mods"] = "state.sls", p.States
	}
	// Leave out what the plan leaves out. An empty value would override the minion's own setting.
	if p.SaltEnv != "" {
		kwargs["saltenv"] = p.SaltEnv
	}
	if p.PillarEnv != "" {
		kwargs["pillarenv"] = p.PillarEnv
	}
	if len(p.Exclude) > 0 {
		kwargs["exclude"] = p.Exclude
	}
	if len(p.Pillar) > 0 {
		kwargs["pillar"] = p.Pillar
	}
	verb := "applying "
	if check {
		verb, kwargs["test"] = "testing ", true
	}
	return jobSpec{
		function: function, kwargs: kwargs, activity: verb + nameStates(p),
		once: true, isState: true, waitsFor: salt.Process.IsState, resend: p.Resend || check,
	}
}

func nameStates(p spec.StateParams) string {
	return cmp.Or(strings.Join(p.States, ", "), "the highstate")
}

// writeOutput writes a job's result to the try's output text, unless the result has nothing to show.
func writeOutput(t *worker.Task, j *job, answer salt.Return) {
	output := answer.Output()
	if output == "" {
		return
	}
	heading := "Salt job " + j.id
	if j.fromEarlierTry {
		heading += ", which an earlier try started"
	}
	if j.afterOutput {
		heading = "\n" + heading
	}
	j.afterOutput = true
	fmt.Fprintf(t.Text(), "%s\n\n%s", heading, output)
}

// anonymous takes the results of salt.Return.States, and removes from them what the minion said.
func anonymous(states []salt.State, err error) ([]salt.State, error) {
	if err != nil {
		return nil, errors.New("the minion reported an error instead of the states' results; " + hiddenByNoLog)
	}
	for i, s := range states {
		states[i] = s.Anonymous(i + 1)
	}
	return states, nil
}

// judgeStates records which states changed, and decides whether the try succeeded. For a failure it returns a reason
// code and an error with the message.
func judgeStates(t *worker.Task, p spec.StateParams, states []salt.State, code int) (reason string, err error) {
	if len(states) == 0 { // handled first, because Salt returns a failure code when there are no states
		empty := nameStates(p) + " rendered to no states on this minion"
		if !p.AllowEmpty {
			return spec.ReasonStateError, errors.New(empty + "; if that is expected, set allow_empty: true")
		}
		t.Say("%s", empty)
		return "", nil
	}
	var failed, changed []string
	for _, s := range states {
		switch {
		case s.Failed:
			failed = append(failed, strings.TrimSuffix(s.Name+": "+s.Comment, ": "))
		case s.OnlyTested && !t.Check: // the minion has `test: True` in its configuration, grains or pillar
			failed = append(failed, s.Name+" was only tested, not applied; check whether the minion has test: True")
		case s.Changed:
			changed = append(changed, s.Name)
		}
	}
	if len(changed) > 0 {
		t.Record("states", brief.List(changed, maxChanges))
	}
	switch {
	case len(failed) > 0:
		return spec.ReasonStateFailed, fmt.Errorf("%d of %s failed: %s",
			len(failed), countStates(len(states)), strings.Join(brief.List(failed, maxFailures), "; "))
	case code != 0:
		return spec.ReasonStateError, fmt.Errorf("no state failed, but the minion returned code %d", code)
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
