// Package lease elects one active process among several that claim the same name.
//
// A lease is a key in a NATS bucket whose entries expire after a TTL. The holder renews the key five times in each TTL.
// It stops acting when four fifths of the TTL have passed since it sent its last successful renewal. So the holder has
// stopped before the key expires and a standby can take over.
package lease

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/wire/servers"
)

// Bucket holds the leases. A lease that is not renewed expires after the bucket's TTL.
const Bucket = "MUSTER_LEASES"

// retryInterval is the delay before another attempt to acquire a lease, or to repeat a failed renewal.
const retryInterval = 250 * time.Millisecond

var (
	errLost  = errors.New("the lease was lost")
	errTaken = errors.New("another copy is active")
)

// Claim says which lease to acquire, and for whom.
type Claim struct {
	Name string
	// Holder identifies the process, and defaults to a random id. If the lease already has the same Holder, the claim takes
	// the lease over without waiting for it to expire.
	Holder string
	// Prepare, if set, is called to create Bucket whenever Bucket does not exist.
	Prepare func(context.Context) error
	Log     zerolog.Logger
}

// Lease is a lease that this process has acquired.
type Lease struct {
	claim      Claim
	conn       *nats.Conn
	kv         jetstream.KeyValue
	ttl        time.Duration
	revision   uint64
	validUntil atomic.Pointer[time.Time]
	held       context.Context // ends when the lease is lost or released
	end        context.CancelCauseFunc
}

// Valid tells whether the holder may still act. It reads the clock, so a process that was frozen gets false even before
// its timers have fired. Once Valid has returned false, it never returns true again, and the context that Hold passed to
// its callback has ended.
func (l *Lease) Valid() bool {
	if !time.Now().Before(*l.validUntil.Load()) {
		l.end(errLost)
	}
	return l.held.Err() == nil
}

// Hold acquires the lease and calls act, again and again until ctx ends. The context passed to act ends as soon as the
// lease may have been lost. When act returns, Hold releases the lease and competes for it again.
func Hold(ctx context.Context, js jetstream.JetStream, claim Claim, act func(context.Context, *Lease) error) {
	if claim.Holder == "" {
		claim.Holder = uuid.NewString()
	}
	var lastLogged string
	for {
		l, err := acquire(ctx, js, claim)
		if err == nil {
			claim.Log.Info().Msg("active")
			lastLogged = ""
			err = l.serve(ctx, act)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil && err.Error() != lastLogged {
			lastLogged = err.Error()
			claim.Log.Warn().Err(err).Msg("standing by")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryInterval):
		}
	}
}

func acquire(ctx context.Context, js jetstream.JetStream, claim Claim) (*Lease, error) {
	if err := servers.Check(js.Conn()); err != nil {
		return nil, err
	}
	kv, ttl, err := open(ctx, js)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		if claim.Prepare == nil {
			return nil, errors.New("no coordinator has set this NATS server up yet; start muster-coordinator")
		}
		if err := claim.Prepare(ctx); err != nil {
			return nil, err
		}
		kv, ttl, err = open(ctx, js)
	}
	if err != nil {
		servers.Doubt(js.Conn(), err)
		return nil, fmt.Errorf("open %s: %w", Bucket, err)
	}
	l := &Lease{claim: claim, conn: js.Conn(), kv: kv, ttl: ttl}
	return l, l.renew(ctx)
}

func open(ctx context.Context, js jetstream.JetStream) (_ jetstream.KeyValue, ttl time.Duration, _ error) {
	ctx, cancel := servers.WithTimeout(ctx, js.Conn())
	defer cancel()
	kv, err := js.KeyValue(ctx, Bucket)
	if err != nil {
		return nil, 0, err
	}
	status, err := kv.Status(ctx)
	if err != nil {
		return nil, 0, err
	}
	return kv, status.TTL(), nil
}

// renew writes the lease's key, unless another holder has it. If the write fails, renew reads the key to see who holds
// it. The holder may still be this process: if the acknowledgement of an earlier renewal was lost, l.revision is out of
// date.
func (l *Lease) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, max(l.ttl/10, time.Second))
	defer cancel()
	sent, name, holder := time.Now(), key(l.claim.Name), []byte(l.claim.Holder)
	revision, err := l.kv.Update(ctx, name, holder, l.revision)
	if err != nil && ctx.Err() == nil {
		entry, getErr := l.kv.Get(ctx, name)
		switch {
		case errors.Is(getErr, jetstream.ErrKeyNotFound):
			revision, err = l.kv.Create(ctx, name, holder)
		case getErr == nil && string(entry.Value()) == l.claim.Holder:
			revision, err = l.kv.Update(ctx, name, holder, entry.Revision())
		case getErr == nil:
			return errTaken
		}
	}
	if err != nil {
		servers.Doubt(l.conn, err)
		return fmt.Errorf("write the lease %s to NATS: %w", l.claim.Name, err)
	}
	until := sent.Add(l.ttl * 4 / 5)
	l.revision = revision
	l.validUntil.Store(&until)
	return nil
}

// serve calls act while it renews the lease in the background, and then releases the lease.
func (l *Lease) serve(ctx context.Context, act func(context.Context, *Lease) error) error {
	l.held, l.end = context.WithCancelCause(ctx)
	renewalsDone := make(chan struct{})
	go func() {
		defer close(renewalsDone)
		l.keepRenewing()
	}()
	err := act(l.held, l)
	if errors.Is(context.Cause(l.held), errLost) {
		err = errLost
	}
	l.end(nil)
	<-renewalsDone

	release, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = l.kv.Delete(release, key(l.claim.Name), jetstream.LastRevision(l.revision)) // if this fails, the key expires
	return err
}

func (l *Lease) keepRenewing() {
	expiry := time.AfterFunc(time.Until(*l.validUntil.Load()), func() { l.end(errLost) })
	defer expiry.Stop()
	wait := l.ttl / 5
	for {
		select {
		case <-l.held.Done():
		case <-time.After(wait):
		}
		if !l.Valid() {
			return
		}
		// Never cancel a renewal, because the release that follows needs the key's latest revision.
		err := l.renew(context.WithoutCancel(l.held))
		switch {
		case err == nil:
			wait = l.ttl / 5
			expiry.Reset(time.Until(*l.validUntil.Load()))
		case errors.Is(err, errTaken):
			l.end(errLost)
		default:
			wait = retryInterval
		}
	}
}

// Held tells whether anyone holds the named lease.
func Held(ctx context.Context, js jetstream.JetStream, name string) (bool, error) {
	kv, err := js.KeyValue(ctx, Bucket)
	if err == nil {
		_, err = kv.Get(ctx, key(name))
	}
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return false, nil
	}
	return err == nil, err
}

// All returns the names of the leases that are held, sorted.
func All(ctx context.Context, js jetstream.JetStream) ([]string, error) {
	kv, err := js.KeyValue(ctx, Bucket)
	if err != nil {
		return nil, err
	}
	names, err := kv.Keys(ctx)
	if errors.Is(err, jetstream.ErrNoKeysFound) {
		return nil, nil
	}
	for i := range names {
		names[i] = strings.ReplaceAll(names[i], ".", "/")
	}
	return names, err
}

// key returns a lease's key in Bucket. For example, "maas-watcher/east" becomes "maas-watcher.east". The dot makes the
// backend a separate token of the subject, so that one NATS permission covers all of a service's leases.
func key(name string) string { return strings.ReplaceAll(name, "/", ".") }
