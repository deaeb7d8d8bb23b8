package bridge

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// reachable implements salt.reachable.
func (b *bridge) reachable(ctx context.Context, t *worker.Task, _ spec.ReachableParams) error {
	answered, err := b.pings.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	if !answered.Values[t.Target] {
		return b.explainNoAnswer(ctx, t, answered.Errors[t.Target])
	}
	t.Say("the minion answers a ping")
	return nil
}

// explainNoAnswer returns the action's result for a minion that gave no usable answer. The result summarizes minionError
// if that is set. Otherwise it describes the state of the minion's key, which is often the cause.
func (b *bridge) explainNoAnswer(ctx context.Context, t *worker.Task, minionError *salt.Return) error {
	if minionError != nil {
		if t.Last() || t.Check { // the try ends with this look
			fmt.Fprint(t.Text(), minionError.Output())
		}
		return waitOrFail(t, spec.ReasonMinionError, "the minion answers with an error: "+minionError.Text())
	}
	keys, err := b.keys.Ask(ctx)
	if err != nil {
		return err
	}
	return cmp.Or(checkKnown(ctx, t, keys), explainKey(t, keys[t.Target]))
}

// explainKey returns the action's result for a minion that cannot be reached, based on the state of the minion's key.
func explainKey(t *worker.Task, key salt.Key) error {
	switch {
	case key.Accepted && key.Denied:
		return waitOrFail(t, spec.ReasonKeyDenied,
			"the master denied a second key for this minion, and the accepted key gets no answer; was the host rebuilt?")
	case key.Accepted:
		return worker.Waiting("the minion's key is accepted, but the minion does not answer")
	case key.Pending:
		return waitOrFail(t, spec.ReasonKeyPending, "the minion's key is still waiting to be accepted")
	case key.Rejected && slices.ContainsFunc(t.Unapplied(), worker.Unapplied.ChangesTarget): // that stage may delete the key
		return worker.Waiting("the master has rejected the minion's key")
	case key.Rejected: // rejecting a key is deliberate, so waiting would not help
		return worker.Certain(worker.Fail(spec.ReasonKeyRejected, "the master has rejected the minion's key"))
	case key.Denied:
		return waitOrFail(t, spec.ReasonKeyDenied, "the master has denied the minion's key")
	}
	return worker.Waiting("the master has no key for this minion")
}

// waitOrFail reports a problem that an operator can fix. The try keeps waiting until its time is up, and then fails
// with the given reason instead of a plain timeout.
func waitOrFail(t *worker.Task, reason, message string) error {
	if t.Last() && !t.Check {
		return worker.Fail(reason, "%s", message)
	}
	return worker.Waiting("%s", message)
}
