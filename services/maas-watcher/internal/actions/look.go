// Package actions implements the maas.* actions and the maas source.
//
// An action is called repeatedly until its try ends. One such call is a "look". Each look decides on the next step from
// the machine's current record in MAAS. So an action is safe to repeat, and another process can take it over at any
// point.
package actions

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/machines"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// Handlers serves the actions for one MAAS.
type Handlers struct {
	client  *maas.Client
	tracker *machines.Tracker
	worker  *worker.Worker
	// writeSlots limits the number of concurrent writes.
	writeSlots chan struct{}
	// addressLock is held from choosing a free address until the link with that address has been created.
	addressLock chan struct{}
	// user caches the API key's user.
	user atomic.Pointer[maas.User]
}

// New returns handlers that read machines through tracker, and change them through client.
func New(client *maas.Client, tracker *machines.Tracker, w *worker.Worker) *Handlers {
	return &Handlers{
		client: client, tracker: tracker, worker: w,
		writeSlots: make(chan struct{}, maxConcurrentWrites), addressLock: make(chan struct{}, 1),
	}
}

// memory is the state that a try keeps between calls of its action. It is lost when another process takes the try over.
type memory struct {
	// looked is set once the action has read the machine's record for the first time in this try.
	looked bool
	// sawNotDeployed is set once the try has seen the machine in a status other than Deployed.
	sawNotDeployed bool
	// cacheUsable is set if the tracker's cached record is recent enough to use. That is the case if the record was read
	// after the try began, and after the try's last write.
	cacheUsable bool
	// started is set once the try has started its operation: commissioning, an installation or, for maas.release, the
	// release. A try starts its operation at most once.
	started bool
	// mustCheckLog is set if started is false but may be wrong, for example after a write that got no response.
	// recoverStarted then checks MAAS's event log.
	mustCheckLog bool
	// verifiedFQDN is the full name of the machine that checkIdentity has matched to the target.
	verifiedFQDN string
	// accepted holds the change.key of each write that MAAS has accepted.
	accepted map[string]bool
	// unconfirmed is a write that may or may not have taken effect, because MAAS gave no clear response.
	unconfirmed *change
	// serverErrors counts the database conflicts and exceptions in MAAS since the last accepted write.
	serverErrors int
	// retryAt is the earliest time for the next write, from MAAS's Retry-After header.
	retryAt time.Time
	// saved identifies the script results that were last written to the try's output text.
	saved savedOutput
	// networks and custom belong to maas.configure.
	networks networks
	custom   customProgress
}

// look holds what one call of an action works with: the task, the try's memory, and the machine's record.
type look struct {
	*Handlers
	*memory
	task    *worker.Task
	index   *planIndex
	machine maas.Machine
	exists  bool
	// inherited is set if this process took the try over from another process, which may already have sent writes.
	inherited bool
	// released is set in a check if machine shows the status that an earlier maas.release would leave.
	released bool
}

// newLook prepares one call of an action. It reads the target's machine, and checks that this is the machine that the
// plan refers to.
func (h *Handlers) newLook(ctx context.Context, t *worker.Task) (l *look, err error) {
	l = &look{Handlers: h, memory: worker.Memory[memory](t), task: t, inherited: !t.Check && t.Inherited}
	if l.index, err = indexPlan(ctx, t); err != nil {
		return nil, err
	}
	read := h.tracker.ReadUrgent
	switch {
	case !l.looked || t.Last():
		read = h.tracker.Read
	case l.cacheUsable:
		read = h.tracker.ReadCached
	}
	if l.machine, l.exists, err = read(ctx, t.Target); err != nil {
		return nil, err
	}
	if err := l.checkIdentity(ctx); err != nil {
		return nil, err
	}
	if t.Check {
		l.foresee()
	}
	if !l.looked {
		l.mustCheckLog, l.accepted = l.inherited, map[string]bool{}
	}
	l.looked, l.cacheUsable = true, true
	l.sawNotDeployed = l.sawNotDeployed || l.machine.Status != maas.Deployed
	// If the machine has changed since an unconfirmed write, assume that the write took effect.
	if c := l.unconfirmed; c != nil && !l.unchangedFrom(c.before) {
		t.Record(c.key, c.value)
		l.unconfirmed = nil
	}
	return l, nil
}

// succeed ends the try with success. If the machine is Deployed, it passes the machine's address on to later stages.
func (l *look) succeed(format string, args ...any) error {
	if l.released {
		format = "after its release, it would be " + format
	}
	l.task.Learn(l.machine.Address())
	l.task.Say("%s", l.withMAASName(fmt.Sprintf(format, args...)))
	return nil
}

func (l *look) ignore() error {
	l.task.Learn(l.machine.Address())
	return worker.Ignore(api.ReasonAlreadyDeployed, "%s is already Deployed", l.machine.FQDN)
}

// keepWaiting reports that the machine has not reached its goal yet. If this try started the machine's current
// operation, keepWaiting returns worker.Working instead of worker.Waiting. A run that is being stopped then waits for
// the operation to end.
func (l *look) keepWaiting() error {
	if l.started {
		return worker.Working("still %s", l.machine.Status)
	}
	return worker.Waiting("still %s", l.machine.Status)
}

func (l *look) isUncommissioned() bool {
	status := l.machine.Status
	return !l.exists || status == maas.New || status == maas.Commissioning || status == maas.FailedCommissioning
}

func (l *look) notFound() error {
	failure := l.fail(spec.ReasonNotFound, "MAAS has no machine named %s, or hides it from this API key",
		machines.Hostname(l.task.Target))
	if l.mayBePrepared() {
		return failure
	}
	return worker.Certain(failure)
}
