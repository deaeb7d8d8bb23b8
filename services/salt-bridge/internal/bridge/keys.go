package bridge

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// staleAfter is how long an accepted key must be silent before replace_key takes it for that of a host which is gone.
// A minion needs up to acceptance_wait_time, 10 s by default, to notice that it has been accepted.
const staleAfter = 30 * time.Second

// replacedNote holds the id of the last try that replaced a key.
const replacedNote = "replaced"

// keyWork is what a try remembers of its work on a key.
type keyWork struct {
	// refusal is why the last change could not be made.
	refusal error
	// silent is since when a key with a denied rival has not answered.
	silent time.Time
	// replaced keeps the try from deleting keys again and again, each time making every minion sign in anew.
	replaced bool
}

// change is Task.Change, except that a try which runs out of time says what has kept it from making the change.
func (r *keyWork) change(t *worker.Task, key, value string, write func() error) error {
	if t.Last() && r.refusal != nil {
		return r.refusal
	}
	return t.Change(key, value, func() error {
		r.refusal = write()
		return r.refusal
	})
}

// keepReplaced shares `replaced` with the run's log, so that a bridge which takes the try over spares the new key.
func (r *keyWork) keepReplaced(ctx context.Context, t *worker.Task) error {
	if t.Remembered(replacedNote) == t.ID {
		r.replaced = true
		t.Record("old_key", "deleted")
	}
	if !r.replaced {
		return nil
	}
	return t.Remember(ctx, replacedNote, t.ID)
}

func (b *bridge) registered(ctx context.Context, t *worker.Task, p spec.RegisteredParams) error {
	keys, err := b.keys.Ask(ctx)
	if err != nil {
		return err
	}
	seeded, _ := t.Inputs[spec.FingerprintInput].(string)
	key, r, expected := keys[t.Target], worker.Memory[keyWork](t), cmp.Or(p.Fingerprint, seeded)
	if err := r.keepReplaced(ctx, t); err != nil {
		return err
	}
	mayReplace, mayAccept := p.ReplaceKey && !r.replaced, expected != "" || p.ReplaceKey
	if p.Accept != nil {
		mayAccept = *p.Accept
	}

	if expected != "" && (key.Accepted || key.Pending) {
		found, err := b.fingerprints.Ask(ctx, t.Target)
		switch held := found[t.Target]; {
		case err != nil:
			return err
		case held == nil: // it has just gone
			return obstacle(t, salt.Key{})
		case slices.Contains(held, expected):
		case mayReplace:
			return b.replace(ctx, t, r)
		default:
			return blocked(t, reasonKeyMismatch, "the master's key for it has the fingerprint "+held[0]+", not the expected one")
		}
	}
	if key.Pending && mayAccept {
		if err := r.change(t, "key", "accepted", func() error { return b.accept(ctx, t.Target) }); err != nil {
			return err
		}
		key.Accepted = true
	}
	if r.replaced && key == (salt.Key{}) {
		return errNoNewKey
	}
	if !key.Accepted {
		return obstacle(t, key)
	}
	if key.Denied { // the accepted key may be that of the host as it was before a rebuild
		if err := b.proveKey(ctx, t, key, r, mayReplace && expected == ""); err != nil {
			return err
		}
	}
	t.Say("its key is accepted")
	return nil
}

// proveKey returns nil if the minion with the accepted key answers, be it with an error.
func (b *bridge) proveKey(ctx context.Context, t *worker.Task, key salt.Key, r *keyWork, mayReplace bool) error {
	answered, err := b.pings.Ask(ctx, t.Target)
	if err != nil || answered.Values[t.Target] || answered.Errors[t.Target] != "" {
		return err
	}
	if r.silent.IsZero() {
		r.silent = b.w.Clock().Now()
	}
	if mayReplace && (t.Check || b.w.Clock().Since(r.silent) >= staleAfter) {
		return b.replace(ctx, t, r)
	}
	return obstacle(t, key)
}

// errNoNewKey gives the likely cause: by default, a minion exits when its key is denied.
var errNoNewKey = worker.Waiting("its old key is deleted, and the minion (which may need a restart) has sent no new one")

// replace deletes all of the minion's keys. Salt could accept a denied one, but takes the oldest of several.
func (b *bridge) replace(ctx context.Context, t *worker.Task, r *keyWork) error {
	if err := r.change(t, "old_key", "deleted", func() error { return b.delete(ctx, t.Target) }); err != nil {
		return err
	}
	r.replaced = true
	return cmp.Or(r.keepReplaced(ctx, t), errNoNewKey)
}

func (b *bridge) keyAbsent(ctx context.Context, t *worker.Task, _ spec.KeyAbsentParams) error {
	keys, err := b.keys.Ask(ctx)
	if err == nil && keys[t.Target] != (salt.Key{}) {
		err = worker.Memory[keyWork](t).change(t, "key", "deleted", func() error { return b.delete(ctx, t.Target) })
	}
	t.Say("the master has no key for it")
	return err
}

func (b *bridge) accept(ctx context.Context, id string) error {
	keys, err := b.accepts.Ask(ctx, id)
	if err != nil {
		return err
	}
	if !keys[id].Accepted {
		return errors.New("the master did not accept the key")
	}
	b.fleet.accepted(id, b.fleet.now())
	return nil
}

func (b *bridge) delete(ctx context.Context, id string) error {
	keys, err := b.deletions.Ask(ctx, id)
	if err == nil && (keys[id].Accepted || keys[id].Rejected) { // a minion that is up may be pending again at once
		return errors.New("the master did not delete the key")
	}
	return err
}
