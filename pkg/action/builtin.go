package action

import (
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
)

var (
	maasWatcher    = Service{Name: "maas-watcher", Noun: api.NounMachine}
	kvmProvisioner = Service{Name: "kvm-provisioner", Noun: api.NounVM}
	saltBridge     = Service{Name: "salt-bridge", Noun: api.NounMinion}
	kubeWatcher    = Service{Name: "kube-watcher", Noun: api.NounObject}
	portProber     = Service{Name: "port-prober", Noun: api.NounPort}
)

// Builtin returns the actions that plans can use.
func Builtin() []Action {
	waits := []Action{PortWait.Action(), EventWait.Action()}
	return slices.Concat(maasActions, vmActions, saltActions, reclassActions, k8sActions, waits)
}

// Find returns the action of that name.
func Find(name string) (Action, bool) {
	for _, a := range Builtin() {
		if a.Name == name {
			return a, true
		}
	}
	return Action{}, false
}

// Sources returns the sources of targets that services answer for.
func Sources() []Source { return slices.Concat(maasSources, saltSources, k8sSources) }
