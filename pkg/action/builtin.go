package action

import "github.com/muster-fleet/muster/pkg/api"

var (
	maasWatcher    = Service{Name: "maas-watcher", Noun: api.NounMachine}
	kvmProvisioner = Service{Name: "kvm-provisioner", Noun: api.NounVM}
	saltBridge     = Service{Name: "salt-bridge", Noun: api.NounMinion}
	portProber     = Service{Name: "port-prober", Noun: api.NounPort}
)

// Builtin returns the actions that plans can use.
func Builtin() []Action {
	return []Action{
		MAASEnlist.Action(),
		MAASWait.Action(),
		MAASDeploy.Action(),
		VMPresent.Action(),
		SaltRegistered.Action(),
		SaltReachable.Action(),
		SaltRefresh.Action(),
		SaltState.Action(),
		PortWait.Action(),
		EventWait.Action(),
	}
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
