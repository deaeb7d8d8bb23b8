// Package kubewatcher serves k8s.apply, k8s.wait, k8s.delete and the k8s source. It keeps one watch for each kind and
// namespace that somebody waits on, and publishes the changes of readiness that those show.
package kubewatcher

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cache"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/object"
)

// interval is how often a try asks after a kind or a namespace that is not there yet. One that waits on an object only
// reads the cache that often, and a change wakes it at once.
const interval = 2 * time.Second

// Config configures the service.
type Config struct {
	Worker worker.Config
	// Kubeconfig is a file, or several with colons between. It defaults to ~/.kube/config, and in a pod that has none
	// to the pod's service account.
	Kubeconfig string
	// Context replaces the kubeconfig's current one.
	Context string
}

// Run serves until ctx ends. It returns an error only for a kubeconfig that cannot be right: a cluster that does not
// answer is asked again.
func Run(ctx context.Context, cfg Config) error {
	w := worker.New(cfg.Worker, action.K8sWait.Service)
	client, err := cluster.Connect(cfg.Kubeconfig, cfg.Context, w.Log(), w.Conceal)
	if err != nil {
		return err
	}
	defer client.Close()
	watches := cache.New(cache.Config{
		Source: client, Clock: w.Clock(), Log: w.Log(), Wake: w.Wake, OnChange: object.Publisher(w),
	})
	defer watches.Clear()
	w.Watch(func(ctx context.Context) error {
		<-ctx.Done()
		watches.Clear()
		return nil
	})
	actions := &object.Actions{Client: client, Cache: watches}
	worker.Handle(w, action.K8sApply, interval, actions.Apply)
	worker.Handle(w, action.K8sWait, interval, actions.Wait)
	worker.Handle(w, action.K8sDelete, interval, actions.Delete)
	worker.Supply(w, action.K8sSource, actions.Find)
	w.Doctor(client.Describe)
	return w.Run(ctx)
}
