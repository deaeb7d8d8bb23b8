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

// staleAfter is how long a minion must fail to answer before replace_key treats its accepted key as stale. The wait is
// needed because a live minion takes up to acceptance_wait_time, 10 s by default, to notice that its key was accepted.
const staleAfter = 30 * time.Second

// replacedNote is a key for Task.Remember, which stores a value that survives restarts. The value is the id of the last
// try that replaced the minion's key.
const replacedNote = "replaced"

// keyProgress tracks a try's changes to a minion's key. It is kept in the try's worker.Memory.
type keyProgress struct {
	// changeErr is the error from the last attempt to change the key.
	changeErr error
	// silentSince is when the minion first missed a ping while it had both an accepted key and a denied key.
	silentSince time.Time
	// replaced means that the try has deleted the old key. A try does so only once, because each deletion makes all of the
	// master's minions sign in again.
	replaced bool
}

// change calls Task.Change to modify the minion's key. If the try's deadline has passed and the last attempt failed,
// change returns that attempt's error instead, so that the report shows the cause.
func (progress *keyProgress) change(t *worker.Task, key, value string, write func() error) error {
	if t.Last() && progress.changeErr != nil {
		return progress.changeErr
	}
	return t.Change(key, value, func() error {
		progress.changeErr = write()
		return progress.changeErr
	})
}

// syncReplaced makes progress.replaced survive a restart: it stores the flag in the run's log, or loads the flag from
// there. A bridge that takes over the try then knows not to delete the new key.
func (progress *keyProgress) syncReplaced(ctx context.Context, t *worker.Task) error {
	if t.Remembered(replacedNote) == t.ID {
		progress.replaced = true
		t.Record("old_key", "deleted")
	}
	if !progress.replaced {
		return nil
	}
	return t.Remember(ctx, replacedNote, t.ID)
}

// registered implements salt.registered.
func (b *bridge) registered(ctx context.Context, t *worker.Task, p spec.RegisteredParams) error {
	keys, err := b.keys.Ask(ctx)
	if err != nil {
		return err
	}
	dependsOnKey(t)
	if err := checkKnown(ctx, t, keys); err != nil {
		return err
	}
	seeded, _ := t.Inputs[spec.FingerprintInput].(string)
	expected := cmp.Or(p.Fingerprint, seeded)
	key := keys[t.Target]
	progress := worker.Memory[keyProgress](t)
	if err := progress.syncReplaced(ctx, t); err != nil {
		return err
	}
	mayReplace := p.ReplaceKey && !progress.replaced
	mayAccept := expected != "" || p.ReplaceKey
	if p.Accept != nil {
		mayAccept = *p.Accept
	}

	if expected != "" && (key.Accepted || key.Pending) {
		found, err := b.fingerprints.Ask(ctx, t.Target)
		switch actual := found[t.Target]; {
		case err != nil:
			return err
		case actual == nil: // the key was removed after it was listed
			return explainKey(t, salt.Key{})
		case slices.Contains(actual, expected): // the master has the right key
		case mayReplace:
			return b.replaceKey(ctx, t, progress)
		default:
			return waitOrFail(t, spec.ReasonKeyMismatch,
				"the master's key for this minion has the fingerprint "+actual[0]+", which is not the expected fingerprint")
		}
	}
	if key.Pending && mayAccept {
		if err := progress.change(t, "key", "accepted", func() error { return b.acceptKey(ctx, t.Target) }); err != nil {
			return err
		}
		key.Accepted = true
	}
	if progress.replaced && key == (salt.Key{}) {
		return errNoNewKey
	}
	if key == (salt.Key{}) && seeded != "" && t.Last() {
		return errSeededKeyMissing
	}
	if !key.Accepted {
		return explainKey(t, key)
	}
	if key.Denied { // the host may have been rebuilt, in which case the accepted key is stale
		if err := b.checkKeyInUse(ctx, t, key, progress, mayReplace && expected == ""); err != nil {
			return err
		}
	}
	t.Say("the minion's key is accepted")
	return nil
}

// checkKeyInUse pings the minion to find out whether the accepted key is still in use. It returns nil if the minion
// answers, even with an error. If the minion stays silent for staleAfter and mayReplace is set, it deletes the key.
func (b *bridge) checkKeyInUse(
	ctx context.Context, t *worker.Task, key salt.Key, progress *keyProgress, mayReplace bool,
) error {
	answered, err := b.pings.Ask(ctx, t.Target)
	if err != nil || answered.Values[t.Target] || answered.Errors[t.Target] != nil {
		return err
	}
	if progress.silentSince.IsZero() {
		progress.silentSince = b.w.Clock().Now()
	}
	if mayReplace && (t.Check || b.w.Clock().Since(progress.silentSince) >= staleAfter) {
		return b.replaceKey(ctx, t, progress)
	}
	return explainKey(t, key)
}

// errNoNewKey means that the old key is deleted and the minion has not presented a new key. The message suggests
// restarting the minion because, by default, a minion exits when the master denies its key.
var errNoNewKey = worker.Waiting("the old key is deleted, but the minion (which may need a restart) has not sent a new key")

// errSeededKeyMissing names the usual causes of a timeout, for a VM whose minion vm.present has configured.
var errSeededKeyMissing = worker.Waiting("the master has no key for this minion (a stock cloud image gets Salt only " +
	"with minion.install in vm.present, and the guest must reach that repository and the master)")

// replaceKey deletes all of the minion's keys, so that the minion can present its new key. Accepting the denied key
// instead would be unsafe: if several keys were denied, Salt accepts the oldest.
func (b *bridge) replaceKey(ctx context.Context, t *worker.Task, progress *keyProgress) error {
	if err := progress.change(t, "old_key", "deleted", func() error { return b.deleteKey(ctx, t.Target) }); err != nil {
		return err
	}
	progress.replaced = true
	return cmp.Or(progress.syncReplaced(ctx, t), errNoNewKey)
}

// keyAbsent implements salt.key_absent.
func (b *bridge) keyAbsent(ctx context.Context, t *worker.Task, _ spec.KeyAbsentParams) error {
	dependsOnKey(t)
	keys, err := b.keys.Ask(ctx)
	if err == nil && keys[t.Target] != (salt.Key{}) {
		err = worker.Memory[keyProgress](t).change(t, "key", "deleted", func() error { return b.deleteKey(ctx, t.Target) })
	}
	t.Say("the master has no key for this minion")
	return err
}

func (b *bridge) acceptKey(ctx context.Context, id string) error {
	keys, err := b.accepts.Ask(ctx, id)
	if err != nil {
		return err
	}
	if !keys[id].Accepted {
		return errors.New("the master did not accept the key")
	}
	b.tracker.accepted(id, b.tracker.now())
	return nil
}

func (b *bridge) deleteKey(ctx context.Context, id string) error {
	keys, err := b.deletions.Ask(ctx, id)
	// A pending key is not an error here, because a running minion may present its key again immediately.
	if err == nil && (keys[id].Accepted || keys[id].Rejected) {
		return errors.New("the master did not delete the key")
	}
	return err
}
