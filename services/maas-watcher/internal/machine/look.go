// Package machine holds the MAAS actions. Each decides from the machine's record what to do next, so that it can be
// repeated, and taken over by another process, at any point.
package machine

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/fleet"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// The reasons for which a try fails.
const (
	reasonNotFound      = "not_found"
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
	// picking is held from choosing a free address until it is linked.
	picking chan struct{}
	user    atomic.Pointer[maas.User]
}

// NewActions returns the actions.
func NewActions(client *maas.Client, machines *fleet.Fleet, w *worker.Worker) *Actions {
	return &Actions{
		client: client, fleet: machines, worker: w, writes: make(chan struct{}, writesAtOnce), picking: make(chan struct{}, 1),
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
	// identified is the full name of the machine that the target has been found to mean.
	identified string
	// accepted holds the keys of the writes that MAAS has accepted.
	accepted map[string]bool
	// unconfirmed is a write to which no clear answer came.
	unconfirmed *change
	setbacks    int
	notBefore   time.Time
}

// look is one look of one try at one machine.
type look struct {
	*Actions
	*memory
	task    *worker.Task
	intent  *intent
	machine maas.Machine
	exists  bool
	// inherited tells that another process may have worked on the try.
	inherited bool
}

func (a *Actions) look(ctx context.Context, t *worker.Task) (l *look, err error) {
	l = &look{Actions: a, memory: worker.Memory[memory](t), task: t, inherited: !t.Check && t.Inherited}
	if l.intent, err = intentOf(ctx, t); err != nil {
		return nil, err
	}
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
	if err := l.identify(ctx); err != nil {
		return nil, err
	}
	if t.Check && l.intent.released[t.Target] && t.Action != spec.Release.Name &&
		slices.Contains(releasable, l.machine.Status) {
		l.machine.Status, l.machine.Owner = maas.Ready, "" // as the release that was only checked would have left it
	}
	if !l.looked {
		l.unsure, l.accepted = l.inherited, map[string]bool{}
	}
	l.looked, l.current = true, true
	l.undeployed = l.undeployed || l.machine.Status != maas.Deployed
	if c := l.unconfirmed; c != nil && !l.shows(c.before) {
		t.Record(c.key, c.value)
		l.unconfirmed = nil
	}
	return l, nil
}

// succeed ends the try well, and passes on the address of a Deployed machine.
func (l *look) succeed(format string, args ...any) error {
	l.task.Learn(l.machine.Address())
	l.task.Say("%s", l.named(fmt.Sprintf(format, args...)))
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
	return l.fail(reasonNotFound, "MAAS has no machine named %s, or hides it from this API key",
		fleet.Hostname(l.task.Target))
}
