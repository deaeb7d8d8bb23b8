package actions

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

const (
	// maxConcurrentWrites is low because concurrent writes cause database conflicts in MAAS.
	maxConcurrentWrites = 4
	// writeSlotTimeout is the longest that one write counts towards maxConcurrentWrites. After that, another write may
	// start. MAAS 3.5 and later respond to some writes only after the BMC has responded, which can take minutes.
	writeSlotTimeout = 10 * time.Second
	// maxServerErrors limits the attempts at a write that fails with a database conflict or an exception in MAAS. A limit
	// is needed because either error can be permanent.
	maxServerErrors = 3
)

// operations names MAAS's long-running operations for the run's report. The key is the status that a machine has during
// the operation.
var operations = map[maas.Status]string{
	maas.Commissioning: "commission", maas.Deploying: "deploy", maas.Releasing: "release", maas.DiskErasing: "release",
}

// change is one write to MAAS. key and value describe the write in the report.
type change struct {
	key, value string
	send       func() error
	// startsOperation is true for the write that starts the try's main operation, such as a deployment. memory.started is
	// set once MAAS accepts that write.
	startsOperation bool
	// isSetting is true for a write that was chosen from the machine's interfaces and disks. Some of these are not safe to
	// repeat, so such a write is chosen anew if the interfaces or disks have changed.
	isSetting bool

	before maas.Machine // the machine's record when the write was chosen; set by look.write
}

// write sends a change to MAAS. The caller chose the change based on l.machine, and must return write's result as the
// action's result. That result is never nil, because the action must be called again to check the write's effect. If
// the action then asks for the same write again, MAAS accepted the write without applying it, and the try fails.
//
// MAAS has no conditional writes, so it would release or change a machine that someone else has just deployed. To
// narrow that race, write reads the record again directly before sending, after any wait for other writes.
func (l *look) write(ctx context.Context, c change) error {
	if l.accepted[c.key] {
		l.task.Record(c.key, l.withMAASName("accepted, but without effect"))
		return l.fail(api.ReasonMismatch, "MAAS accepted the request to %s (%s), "+
			"but the machine's record does not show the change", c.key, c.value)
	}
	c.value = l.withMAASName(c.value)
	if l.task.Check || l.task.Last() {
		return l.task.Change(c.key, c.value, c.send) // under --check or past the deadline, Change sends nothing
	}
	if l.worker.Clock().Now().Before(l.retryAt) {
		return worker.Waiting("%s, waiting to %s", l.status(), c.key)
	}
	select {
	case l.writeSlots <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	freeSlot := sync.OnceFunc(func() { <-l.writeSlots })
	defer freeSlot()
	c.before = l.machine
	changed, err := l.reread(ctx, c)
	if changed || err != nil {
		l.mustCheckLog = l.mustCheckLog || l.inherited // the previous process's write may have just taken effect
		return l.lookAgain(err)
	}
	var tried bool
	err = l.task.Change(c.key, c.value, func() error {
		tried, l.cacheUsable = true, false
		timer := l.worker.Clock().AfterFunc(writeSlotTimeout, freeSlot)
		defer timer.Stop()
		return c.send()
	})
	switch {
	case !tried:
		return err
	case err != nil:
		return l.handleWriteError(ctx, c, err)
	}
	if c.startsOperation {
		l.started = true
	}
	l.accepted[c.key], l.unconfirmed, l.serverErrors = true, nil, 0
	l.worker.Wake(l.task.Target)
	return worker.Working("asked MAAS to %s", c.key)
}

// handleWriteError decides whether a write that returned err is tried again, or fails the try.
func (l *look) handleWriteError(ctx context.Context, c change, err error) error {
	l.mustCheckLog = true
	answer, answered := errors.AsType[*maas.Error](err)
	switch {
	case answered && answer.RetryAfter > 0:
		if answer.Code == http.StatusConflict {
			l.serverErrors++
		}
		if l.serverErrors >= maxServerErrors {
			return l.fail(spec.ReasonRefused, "cannot %s: MAAS reported a database conflict %d times; "+
				"check that no other machine has the same BMC address", c.key, l.serverErrors)
		}
		l.unconfirmed, l.retryAt = &c, l.worker.Clock().Now().Add(answer.RetryAfter)
		return worker.Waiting("%s, waiting to %s: %v", l.status(), c.key, err)
	case answered && answer.Crashed() && !answer.Refused():
		l.unconfirmed = &c
		l.serverErrors++
		if l.serverErrors < maxServerErrors {
			return err
		}
	case !answered || !answer.Refused():
		l.unconfirmed = &c
		return err
	case answer.BMCUnreachable() && l.exists:
		return l.fail(spec.ReasonBMC, "cannot %s: %s", c.key, answer.Message)
	case answer.BMCUnreachable(): // MAAS has created the machine despite the error
		l.unconfirmed = &c
	}
	// MAAS may have refused because an earlier request, ours or someone else's, already changed the machine.
	changed, err := l.reread(ctx, c)
	if changed || err != nil {
		return l.lookAgain(err)
	}
	return l.fail(spec.ReasonRefused, "cannot %s: %s", c.key, answer.Message)
}

// reread replaces l.machine with a fresh record, and reports whether the record differs from c.before.
func (l *look) reread(ctx context.Context, c change) (changed bool, err error) {
	l.machine, l.exists, err = l.tracker.ReadUrgent(ctx, l.task.Target)
	if err == nil && l.machine.Status != maas.Deployed {
		l.sawNotDeployed = true
	}
	sameSettings := reflect.DeepEqual(l.machine.Interfaces, c.before.Interfaces) &&
		reflect.DeepEqual(l.machine.Disks, c.before.Disks)
	return !l.unchangedFrom(c.before) || c.isSetting && !sameSettings, err
}

// unchangedFrom reports whether l.machine agrees with m in every field that decides whether a write is allowed.
func (l *look) unchangedFrom(m maas.Machine) bool {
	now := l.machine
	return now.SystemID == m.SystemID && now.FQDN == m.FQDN &&
		now.Status == m.Status && now.Owner == m.Owner && now.Locked == m.Locked
}

// lookAgain has the worker call the action again at once. It returns worker.Working, so that even a run that is being
// stopped waits for that call. The call is needed because a write of this try may have changed the machine. If err is
// set, lookAgain returns err instead, and the worker retries after a delay.
func (l *look) lookAgain(err error) error {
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

// checkAvailable fails the try if the machine is locked or belongs to another user. MAAS itself would let an
// administrator take another user's machine.
func (l *look) checkAvailable(ctx context.Context) error {
	if l.machine.Locked {
		return l.fail(spec.ReasonNotOurs, "the machine is %s and locked; unlock it in MAAS first", l.machine.Status)
	}
	return l.checkOwner(ctx, spec.ReasonNotOurs)
}

// checkOwner fails the try, with the given reason code, if the machine belongs to a user other than the API key's user.
func (l *look) checkOwner(ctx context.Context, reason string) error {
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
		return l.fail(reason, "the machine is %s, and owned by %s; the API key belongs to %s", m.Status, m.Owner, me)
	}
	return nil
}
