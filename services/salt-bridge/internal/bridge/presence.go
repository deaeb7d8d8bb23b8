package bridge

import (
	"context"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

func (b *bridge) reachable(ctx context.Context, t *worker.Task, _ spec.ReachableParams) error {
	answered, err := b.pings.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	if !answered.Values[t.Target] {
		return b.explainNoAnswer(ctx, t, answered.Errors[t.Target])
	}
	t.Say("it answers a ping")
	return nil
}

// explainNoAnswer gives the error with which a minion answered. If it was silent, the state of its key may say why.
func (b *bridge) explainNoAnswer(ctx context.Context, t *worker.Task, minionError string) error {
	if minionError != "" {
		return blocked(t, reasonMinionError, "the minion answers with an error: "+minionError)
	}
	keys, err := b.keys.Ask(ctx)
	if err != nil {
		return err
	}
	return obstacle(t, keys[t.Target])
}

// obstacle answers why a minion with this key cannot be heard.
func obstacle(t *worker.Task, key salt.Key) error {
	switch {
	case key.Accepted && key.Denied:
		return blocked(t, reasonKeyDenied,
			"the master denied a second key for this name, as after a rebuild, and the accepted one does not answer")
	case key.Accepted:
		return worker.Waiting("its key is accepted, but the minion does not answer")
	case key.Pending:
		return blocked(t, reasonKeyPending, "its key is still waiting to be accepted")
	case key.Rejected && t.Check:
		return worker.Waiting("the master has rejected its key")
	case key.Rejected: // somebody has decided, so there is nothing to wait for
		return worker.Fail(reasonKeyRejected, "the master has rejected its key")
	case key.Denied:
		return blocked(t, reasonKeyDenied, "the master has denied its key")
	}
	return worker.Waiting("the master has no key for it")
}

// blocked waits for an operator to clear an obstacle, and fails with its reason when the time is up.
func blocked(t *worker.Task, reason, message string) error {
	if t.Last() && !t.Check {
		return worker.Fail(reason, "%s", message)
	}
	return worker.Waiting("%s", message)
}
