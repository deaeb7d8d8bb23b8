package machine

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

const (
	// writesAtOnce spares MAAS the database conflicts that parallel writes cause.
	writesAtOnce = 4
	// slowWrite is how long a write counts as one of those. From 3.5 on, MAAS answers some only once the BMC has, which
	// can take minutes.
	slowWrite = 10 * time.Second
	// maxSetbacks bounds the repeats after such a conflict or an exception in MAAS, either of which can be permanent.
	maxSetbacks = 3
)

// operations names the changes that take a while, by the status that they bring.
var operations = map[maas.Status]string{
	maas.Commissioning: "commission", maas.Deploying: "deploy", maas.Releasing: "release", maas.DiskErasing: "release",
}

// change is one write, and how the report shows it.
type change struct {
	key, value string
	send       func() error
	// sent, if set, is called once MAAS has accepted the write.
	sent func()

	before maas.Machine
}

// write makes a change that was decided on from the record in hand. It returns what the action is to answer, which is
// never success: the next look reads what came of it. If that asks for the same write again, MAAS has dropped it.
//
// MAAS has no conditional writes, and would release or alter a machine that someone has deployed meanwhile. So the
// record is read once more when nothing but the write is left to wait for.
func (l *look) write(ctx context.Context, c change) error {
	if l.accepted[c.key] {
		l.task.Record(c.key, l.named("accepted, but without effect"))
		return l.fail(api.ReasonMismatch, "MAAS accepted the request to %s (%s), but does not show the result", c.key, c.value)
	}
	c.value = l.named(c.value)
	if l.task.Check || l.task.Last() {
		return l.task.Change(c.key, c.value, c.send) // which sends nothing, and says why
	}
	if l.worker.Clock().Now().Before(l.notBefore) {
		return worker.Waiting("%s, waiting to %s", l.status(), c.key)
	}
	select {
	case l.writes <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	makeRoom := sync.OnceFunc(func() { <-l.writes })
	defer makeRoom()
	c.before = l.machine
	if moved, err := l.moved(ctx, c.before); moved || err != nil {
		l.unsure = l.unsure || l.inherited // a predecessor's write may have landed just now
		return l.again(err)
	}
	var tried bool
	err := l.task.Change(c.key, c.value, func() error {
		tried, l.current = true, false
		defer l.worker.Clock().AfterFunc(slowWrite, makeRoom).Stop()
		return c.send()
	})
	switch {
	case !tried:
		return err
	case err != nil:
		return l.failedWrite(ctx, c, err)
	case c.sent != nil:
		c.sent()
	}
	l.accepted[c.key], l.unconfirmed, l.setbacks = true, nil, 0
	l.worker.Wake(l.task.Target)
	return worker.Working("asked MAAS to %s", c.key)
}

func (l *look) failedWrite(ctx context.Context, c change, err error) error {
	l.unsure = true
	answer, answered := errors.AsType[*maas.Error](err)
	switch {
	case answered && answer.RetryAfter > 0:
		if answer.Code == http.StatusConflict {
			l.setbacks++
		}
		if l.setbacks >= maxSetbacks {
			return l.fail(reasonRefused, "cannot %s: MAAS reported a database conflict %d times; "+
				"check that no other machine has the same BMC address", c.key, l.setbacks)
		}
		l.unconfirmed, l.notBefore = &c, l.worker.Clock().Now().Add(answer.RetryAfter)
		return worker.Waiting("%s, waiting to %s: %v", l.status(), c.key, err)
	case answered && answer.Crashed() && !answer.Refused():
		if l.unconfirmed, l.setbacks = &c, l.setbacks+1; l.setbacks < maxSetbacks {
			return err
		}
	case !answered || !answer.Refused():
		l.unconfirmed = &c
		return err
	case answer.BMCUnreachable() && l.exists:
		return l.fail(reasonBMC, "cannot %s: %s", c.key, answer.Message)
	case answer.BMCUnreachable(): // the machine has been created all the same
		l.unconfirmed = &c
	}
	// A refusal may only mean that an earlier request, or someone else's, came first.
	if moved, err := l.moved(ctx, c.before); moved || err != nil {
		return l.again(err)
	}
	return l.fail(reasonRefused, "cannot %s: %s", c.key, answer.Message)
}

// moved reads the machine, and tells whether it is no longer as it was.
func (l *look) moved(ctx context.Context, before maas.Machine) (moved bool, err error) {
	l.machine, l.exists, err = l.fleet.Reread(ctx, l.task.Target)
	l.undeployed = l.undeployed || err == nil && l.machine.Status != maas.Deployed
	return !l.shows(before), err
}

// shows compares all that decides whether a write is allowed.
func (l *look) shows(m maas.Machine) bool {
	now := l.machine
	return now.SystemID == m.SystemID && now.FQDN == m.FQDN &&
		now.Status == m.Status && now.Owner == m.Owner && now.Locked == m.Locked
}

// again asks for another look: at once, or after the worker's pause if MAAS could not be asked.
// A run that stops waits for that look, since the machine may have moved on a write of this try.
func (l *look) again(err error) error {
	if err != nil {
		return err
	}
	l.worker.Wake(l.task.Target)
	return worker.Working("%s", l.status())
}

func (l *look) status() string {
	if !l.exists {
		return "not in MAAS"
	}
	return l.machine.Status.String()
}

// mayTake refuses a machine that is locked or another user's. MAAS would let an administrator take the latter.
func (l *look) mayTake(ctx context.Context) error {
	if l.machine.Locked {
		return l.fail(reasonNotOurs, "%s and locked", l.machine.Status)
	}
	return l.ours(ctx, reasonNotOurs)
}

// ours fails the try for a reason if the machine belongs to another user than the API key's.
func (l *look) ours(ctx context.Context, reason string) error {
	m := l.machine
	if m.Owner == "" {
		return nil
	}
	if l.user.Load() == nil {
		user, err := l.client.WhoAmI(ctx)
		if err != nil {
			return err
		}
		l.user.Store(&user)
	}
	if me := l.user.Load().Name; m.Owner != me {
		return l.fail(reason, "%s, and owned by %s; the API key is %s's", m.Status, m.Owner, me)
	}
	return nil
}
