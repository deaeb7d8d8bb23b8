package actions

import (
	"slices"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// leaveMAASAlone lists the actions that do not change what MAAS knows about a machine. A prefix ends with a dot.
var leaveMAASAlone = []string{"salt.", "reclass.", "k8s.", "port."}

// foresee makes a check (--check) see the machine as the earlier stages would leave it, as far as that is known. It
// tells the worker which stages remain that could alter the verdict.
func (l *look) foresee() {
	t := l.task
	l.released = l.index.releasedEarlier[t.Target] && t.Action != spec.Release.Name &&
		slices.Contains(releasable, l.machine.Status)
	if l.released {
		l.machine.Status, l.machine.Owner = maas.Ready, ""
	}
	t.DependsOn(func(u worker.Unapplied) bool {
		switch {
		case !u.ChangesTarget(), u.Uses(leaveMAASAlone...):
			return false
		case u.Target != t.Target:
			return true
		case u.Action == spec.Release.Name:
			return !l.released
		case u.Action == spec.Enlist.Name: // it would only correct the power settings of a machine that exists
			return !l.exists
		case u.Action == spec.Configure.Name: // it changes no status
			return t.Action == spec.Configure.Name || l.machine.Status != maas.Ready
		}
		return true
	})
}

// mayBePrepared tells whether this is a check in which an earlier stage might have added the machine, or made it Ready.
func (l *look) mayBePrepared() bool {
	return slices.ContainsFunc(l.task.Unapplied(), func(u worker.Unapplied) bool {
		return u.Target != "" && !u.Uses(leaveMAASAlone...)
	})
}

// onceReady ends a check's try for a machine that is not Ready yet. A real run would make the change named by key.
func (l *look) onceReady(key string) error {
	l.task.Record(key, "once Ready")
	return worker.Unchecked("the machine must be Ready first; today it is %s", l.status())
}
