// Package machine holds the MAAS actions. Each decides from the machine's record what to do next, so that it can be
// repeated, and taken over by another process, at any point.
package machine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/fleet"
)

// The reasons for which a try fails.
const (
	reasonNotFound      = "not_found"
	reasonMismatch      = "mismatch"
	reasonWrongStatus   = "wrong_status"
	reasonCommissioning = "commissioning_failed"
	reasonTesting       = "testing_failed"
	reasonDeployment    = "deployment_failed"
	reasonRelease       = "release_failed"
	reasonBMC           = "bmc_unreachable"
	reasonNotOurs       = "not_ours"
	reasonRefused       = "refused"
)

// Actions serves the actions on one MAAS.
type Actions struct {
	client *maas.Client
	fleet  *fleet.Fleet
	worker *worker.Worker
	writes chan struct{}
	user   atomic.Pointer[maas.User]

	mu     sync.Mutex
	claims map[string]claim // by MAC address
}

// NewActions returns the actions.
func NewActions(client *maas.Client, machines *fleet.Fleet, w *worker.Worker) *Actions {
	return &Actions{
		client: client, fleet: machines, worker: w, writes: make(chan struct{}, writesAtOnce), claims: map[string]claim{},
	}
}

// memory is what a try knows beyond the machine's record. It is lost when another process takes the try over.
type memory struct {
	looked bool
	// undeployed tells that the try has seen the machine in another status than Deployed.
	undeployed bool
	// current tells that the fleet's record is newer than the try and than its last write.
	current bool
	// started tells that the try has set off its operation, which it does once at most: commissioning, an
	// installation or, for maas.release, the release.
	started bool
	// unsure tells that started may be out of date, so that MAAS's log must be asked.
	unsure bool
	// released tells that the try has released the machine as a remedy, and image is what that machine was to get.
	released bool
	image    maas.Image
	// unconfirmed is a write to which no clear answer came.
	unconfirmed *change
	setbacks    int
	notBefore   time.Time
	// described tells that MAAS has taken the power settings. It may show them in another spelling.
	described bool
	// applied holds the keys of the settings that MAAS has taken, for the same reason.
	applied map[string]bool
}

// look is one look of one try at one machine.
type look struct {
	*Actions
	*memory
	task    *worker.Task
	machine maas.Machine
	exists  bool
	// inherited tells that another process may have worked on the try.
	inherited bool
}

func (a *Actions) look(ctx context.Context, t *worker.Task) (l *look, err error) {
	l = &look{Actions: a, memory: worker.Memory[memory](t), task: t, inherited: !t.Check && t.Inherited}
	read := a.fleet.Reread
	switch {
	case !l.looked || t.Last():
		read = a.fleet.Read
	case l.current:
		read = a.fleet.Recall
	}
	if l.machine, l.exists, err = read(ctx, t.Target); err != nil {
		return nil, err
	}
	if l.exists && !fleet.Means(t.Target, l.machine) {
		return nil, worker.Fail(reasonMismatch, "MAAS's %s is %s; if that is the machine, call it so or by its short name",
			l.machine.Hostname, l.machine.FQDN)
	}
	if !l.looked {
		l.unsure = l.inherited
	}
	l.looked, l.current = true, true
	l.undeployed = l.undeployed || l.machine.Status != maas.Deployed
	if c := l.unconfirmed; c != nil && !l.shows(c.before) {
		t.Record(c.key, c.value)
		l.unconfirmed = nil
	}
	return l, nil
}

// recollect finds out whether the try has put the machine into one of these statuses, if it cannot know.
func (l *look) recollect(ctx context.Context, statuses ...maas.Status) error {
	if !l.unsure || l.started {
		return nil
	}
	status, entered, err := l.enteredDuringTry(ctx, statuses...)
	if err != nil {
		return err
	}
	if l.unsure, l.started = false, entered; entered {
		l.task.Record(operations[status], "started")
	}
	return nil
}

// sameClock is the difference up to which MAAS's clock is taken to agree with ours. Its Date is in whole seconds.
const sameClock = 2 * time.Second

// enteredDuringTry asks MAAS's log whether the machine has entered one of the statuses since the try was opened.
func (l *look) enteredDuringTry(ctx context.Context, statuses ...maas.Status) (maas.Status, bool, error) {
	asked := l.worker.Clock().Now()
	events, theirNow, err := l.client.History(ctx, l.machine.SystemID)
	if err != nil {
		return 0, false, err
	}
	opened := l.task.Opened
	// MAAS read its clock at some moment between the question and the answer, so a slow answer is no sign of skew.
	skew := max(theirNow.Sub(l.worker.Clock().Now()), 0) + min(theirNow.Sub(asked), 0)
	if !theirNow.IsZero() && skew.Abs() > sameClock {
		opened = opened.Add(skew)
	}
	opened = opened.Truncate(time.Second)
	for _, e := range events {
		if status, changed := e.Entered(); changed && slices.Contains(statuses, status) && !e.Time().Before(opened) {
			// What began and ended within the opening second, as with a dead BMC, may be what the last try failed on.
			overAtOnce := status.Busy() && !l.machine.Status.Busy() && !events[0].Time().After(opened)
			return status, !overAtOnce, nil
		}
	}
	return 0, false, nil
}

// succeed ends the try well, and passes on the address of a Deployed machine.
func (l *look) succeed(format string, args ...any) error {
	l.task.Learn(l.machine.Address())
	l.task.Say(format, args...)
	return nil
}

func (l *look) ignore() error {
	l.task.Learn(l.machine.Address())
	return worker.Ignore(api.ReasonAlreadyDeployed, "%s is already Deployed", l.machine.FQDN)
}

// still answers that the machine is on its way. A run that stops waits for what this try has set off.
func (l *look) still() error {
	if l.started {
		return worker.Working("still %s", l.machine.Status)
	}
	return worker.Waiting("still %s", l.machine.Status)
}

func (l *look) notFound() error {
	return worker.Fail(reasonNotFound, "MAAS has no machine named %s, or hides it from this API key",
		fleet.Hostname(l.task.Target))
}
