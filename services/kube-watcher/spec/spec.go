// Package spec declares kube-watcher: the k8s.* actions, the k8s source and the settings.
//
// # Events
//
// While a try waits on a kind in a namespace, and for a minute afterwards, the worker watches those objects. It publishes
// each change between `ready`, `waiting`, `failed` and `absent` as `muster.event.object.status.<kind>/<namespace>/<name>`.
//
// An event describes only the object's own status. To take a workload's pods or a claim's class into account, use
// `k8s.wait`.
package spec

import (
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

var service = action.Service{Name: "kube-watcher", Noun: api.NounObject}

// Worker declares kube-watcher for the catalogue.
var Worker = action.Worker{
	Service:  service,
	Summary:  "Kubernetes",
	Actions:  []action.Action{Apply.Action(), Wait.Action(), Delete.Action(), Drain.Action(), Uncordon.Action()},
	Sources:  []action.Source{Source.Source()},
	Settings: action.SettingsOf[Settings](),
}

// Settings say how to reach a cluster.
type Settings struct {
	// Kubeconfig is the path of a kubeconfig file, or several paths separated by colons. It defaults to ~/.kube/config. In
	// a pod that has no such file, the pod's service account is used.
	Kubeconfig string `setting:"kubernetes.kubeconfig,path,site" env:"KUBECONFIG"`
	// Context is the kubeconfig context to use instead of the current context.
	Context string `setting:"kubernetes.context,site"`
}
