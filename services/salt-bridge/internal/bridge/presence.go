package bridge

import (
	"context"

	"github.com/muster-fleet/muster/internal/salt"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

func (b *bridge) registered(ctx context.Context, t *worker.Task, p action.SaltRegisteredParams) error {
	keys, err := b.keys.Ask(ctx)
	if err != nil {
		return err
	}
	key := keys[t.Target]
	if key.Pending && p.Accept {
		if err := t.Change("key", "accepted", func() error { return b.client.Accept(ctx, t.Target) }); err != nil {
			return err
		}
		b.fleet.accepted(t.Target, b.fleet.now())
		key.Accepted = true
	}
	switch {
	case key.Rejected && !key.Accepted && !t.Check:
		return worker.Fail(reasonKeyRejected, "%s", obstacle(key))
	case !key.Accepted:
		return worker.Waiting("%s", obstacle(key))
	case key.Denied: // the accepted key may be that of the host as it was before a rebuild
		answered, err := b.pings.Ask(ctx, t.Target)
		if err != nil {
			return err
		}
		if !answered[t.Target] {
			return worker.Waiting("%s", obstacle(key))
		}
	}
	t.Say("its key is accepted")
	return nil
}

func (b *bridge) reachable(ctx context.Context, t *worker.Task, _ action.SaltReachableParams) error {
	answered, err := b.pings.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	if !answered[t.Target] {
		return b.explainSilence(ctx, t)
	}
	t.Say("it answers a ping")
	return nil
}

// explainSilence answers that the try is waiting for a minion which did not answer, and what its key has to do with it.
func (b *bridge) explainSilence(ctx context.Context, t *worker.Task) error {
	keys, err := b.keys.Ask(ctx)
	if err != nil {
		return err
	}
	return worker.Waiting("%s", obstacle(keys[t.Target]))
}

// obstacle says why a minion with this key cannot be heard.
func obstacle(key salt.Key) string {
	switch {
	case key.Accepted && key.Denied:
		return "the master denied a second key for this name, as after a rebuild, and the accepted one does not answer"
	case key.Accepted:
		return "its key is accepted, but the minion does not answer"
	case key.Pending:
		return "its key is still waiting to be accepted"
	case key.Rejected:
		return "the master has rejected its key"
	case key.Denied:
		return "the master has denied its key"
	}
	return "the master has no key for it"
}
