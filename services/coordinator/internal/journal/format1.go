package journal

import (
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// migrate brings a record of format 1 to the current format, in memory. The stored record is not rewritten.
func migrate(rec *core.Record) {
	if rec.V != 1 || rec.Start == nil || rec.Start.Plan == nil {
		return
	}
	p := rec.Start.Plan
	p.Actions = map[string]action.Traits{}
	for _, stage := range p.Stages {
		if traits, known := format1Actions()[stage.Action]; known {
			p.Actions[stage.Action] = traits
		}
	}
}

// format1Actions describes the actions that existed in format 1, whose records did not store their traits.
// The table is part of that format: a new action never goes here.
func format1Actions() map[string]action.Traits {
	all := map[string]action.Traits{}
	add := func(traits action.Traits, effect action.Effect, names ...string) {
		traits.Effect = effect
		for _, name := range names {
			all[name] = traits
		}
	}
	of := func(name, noun string) action.Traits {
		return action.Traits{Service: action.Service{Name: name, Noun: noun}}
	}
	maas, vm, salt := of("maas-watcher", "machine"), of("kvm-provisioner", "vm"), of("salt-bridge", "minion")
	kube, registered := of("kube-watcher", "object"), salt
	vm.NeedsParent, registered.Inputs = true, []string{"fingerprint"}

	add(maas, action.Changes, "maas.enlist", "maas.configure", "maas.deploy", "maas.release")
	add(maas, action.Remedies, "maas.wait")
	add(vm, action.Changes, "vm.present", "vm.absent")
	add(vm, action.Waits, "vm.wait")
	add(registered, action.Changes, "salt.registered")
	add(salt, action.Changes, "salt.refresh", "salt.state", "salt.key_absent")
	add(salt, action.Waits, "salt.reachable")
	add(of("reclass", "model"), action.Changes, "reclass.node_present", "reclass.dynamic_node_present", "reclass.node_absent",
		"reclass.cluster_meta_present", "reclass.cluster_meta_absent", "reclass.generate")
	add(kube, action.Changes, "k8s.apply", "k8s.delete")
	add(kube, action.Waits, "k8s.wait")
	add(of("port-prober", "port"), action.Waits, "port.wait")
	add(action.Traits{}, action.Waits, "event.wait")
	return all
}
