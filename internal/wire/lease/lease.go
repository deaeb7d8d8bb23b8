// Package lease lets one of several processes hold a name at a time.
//
// A lease is a key in a bucket whose entries expire. Its holder renews it five times in each lifetime, and stops
// acting a fifth of a lifetime before it could expire, counted from when the last renewal was sent.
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

// Bucket holds the leases. Its TTL is their lifetime.
const Bucket = "MUSTER_LEASES"

// pause is how long a standby waits between bids.
const pause = 250 * time.Millisecond

var (
	errLost  = errors.New("the lease was lost")
	errTaken = errors.New("another copy is active")
)

// Claim is a bid for a lease.
type Claim struct {
	Name string
	// Holder defaults to a random id. A claim takes over at once from a lease with the same holder.
	Holder string
	// Prepare, if set, runs before each bid that finds no bucket.
	Prepare func(context.Context) error
	Log     zerolog.Logger
}

// Lease is a lease that was won.
type Lease struct {
	claim    Claim
	conn     *nats.Conn
	kv       jetstream.KeyValue
	lifetime time.Duration
	revision uint64
	until    atomic.Pointer[time.Time]
	held     context.Context
	end      context.CancelCauseFunc
}

// Valid tells whether the holder may still act. A process that was paused learns it here before any timer fires.
// Once it is false it stays so, and the holder's context has ended.
func (l *Lease) Valid() bool {
	if !time.Now().Before(*l.until.Load()) {
		l.end(errLost)
	}
	return l.held.Err() == nil
}

// Hold calls act whenever it holds the lease, until ctx ends. The context that act gets ends when the lease is in
// doubt. When act returns, the lease is handed over and bid for again.
func Hold(ctx context.Context, js jetstream.JetStream, claim Claim, act func(context.Context, *Lease) error) {
	if claim.Holder == "" {
		claim.Holder = uuid.NewString()
	}
	var said string
	for {
		l, err := win(ctx, js, claim)
		if err == nil {
			claim.Log.Info().Msg("active")
			said, err = "", l.serve(ctx, act)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil && err.Error() != said {
			said = err.Error()
			claim.Log.Warn().Err(err).Msg("standing by")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func win(ctx context.Context, js jetstream.JetStream, claim Claim) (*Lease, error) {
	if err := servers.Check(js.Conn()); err != nil {
		return nil, err
	}
	kv, lifetime, err := open(ctx, js)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		if claim.Prepare == nil {
			return nil, errors.New("no coordinator has set this server up yet")
		}
		if err := claim.Prepare(ctx); err != nil {
			return nil, err
		}
		kv, lifetime, err = open(ctx, js)
	}
	if err != nil {
		servers.Doubt(js.Conn(), err)
		return nil, fmt.Errorf("open %s: %w", Bucket, err)
	}
	l := &Lease{claim: claim, conn: js.Conn(), kv: kv, lifetime: lifetime}
	return l, l.renew(ctx)
}

func open(ctx context.Context, js jetstream.JetStream) (_ jetstream.KeyValue, lifetime time.Duration, _ error) {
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

// renew writes the key if it is free or ours. It reads the key only after a conflict, which may be with a renewal of
// its own whose answer was lost.
func (l *Lease) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, max(l.lifetime/10, time.Second))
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
		return fmt.Errorf("write the lease: %w", err)
	}
	until := sent.Add(l.lifetime * 4 / 5)
	l.revision = revision
	l.until.Store(&until)
	return nil
}

func (l *Lease) serve(ctx context.Context, act func(context.Context, *Lease) error) error {
	l.held, l.end = context.WithCancelCause(ctx)
	kept := make(chan struct{})
	go func() {
		defer close(kept)
		l.keep()
	}()
	err := act(l.held, l)
	if errors.Is(context.Cause(l.held), errLost) {
		err = errLost
	}
	l.end(nil)
	<-kept

	release, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = l.kv.Delete(release, key(l.claim.Name), jetstream.LastRevision(l.revision)) // failing that, it expires
	return err
}

func (l *Lease) keep() {
	expiry := time.AfterFunc(time.Until(*l.until.Load()), func() { l.end(errLost) })
	defer expiry.Stop()
	for wait := l.lifetime / 5; ; {
		select {
		case <-l.held.Done():
		case <-time.After(wait):
		}
		if !l.Valid() {
			return
		}
		// A renewal is seen through, so that the release that follows knows the key's revision.
		switch err := l.renew(context.WithoutCancel(l.held)); {
		case err == nil:
			wait = l.lifetime / 5
			expiry.Reset(time.Until(*l.until.Load()))
		case errors.Is(err, errTaken):
			l.end(errLost)
		default:
			wait = pause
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

// key gives a backend's name a token of its own, so that one permission covers all of a service's leases.
func key(name string) string { return strings.ReplaceAll(name, "/", ".") }
