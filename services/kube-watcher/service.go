// Package kubewatcher is the worker for Kubernetes. It serves the k8s.* actions and the k8s source. It keeps one watch
// for each kind and namespace that a try is waiting on, and publishes an event whenever a watched object's readiness
// changes.
package kubewatcher

import (
	"context"
	"fmt"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cache"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/node"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/object"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// interval is the pause between two calls of an action for the same try. A try that waits for a kind or a namespace to
// appear polls the API server at this rate. A try that waits on an object only reads the cache, and is woken at once
// when the object changes.
const interval = 2 * time.Second

// Config configures the service.
type Config struct {
	Worker worker.Config
	spec.Settings
}

// Serve reads the service's settings from w, and calls Run.
func Serve(ctx context.Context, w worker.Config) error {
	// A named backend needs settings of its own. Otherwise a mistyped `via` would act on whichever cluster ~/.kube/config
	// points at.
	if w.Backend != "" && w.Backend != task.DefaultBackend && len(w.Settings) == 0 {
		return fmt.Errorf("not configured: set backends.%s.kubernetes.kubeconfig or .context in muster.yaml", w.Backend)
	}
	settings, err := action.ReadSettings[spec.Settings](w.Settings)
	if err != nil {
		return err
	}
	return Run(ctx, Config{Worker: w, Settings: settings})
}

// Run serves until ctx ends. An unusable kubeconfig is an error. An unreachable cluster is not, because requests to the
// cluster are retried.
func Run(ctx context.Context, cfg Config) error {
	w := worker.New(cfg.Worker, spec.Worker.Service)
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
	worker.Handle(w, spec.Apply, interval, actions.Apply)
	worker.Handle(w, spec.Wait, interval, actions.Wait)
	worker.Handle(w, spec.Delete, interval, actions.Delete)
	nodes := &node.Actions{Client: client}
	worker.Handle(w, spec.Drain, interval, nodes.Drain)
	worker.Handle(w, spec.Uncordon, interval, nodes.Uncordon)
	worker.Supply(w, spec.Source, actions.Find)
	w.Doctor(client.Describe)
	return w.Run(ctx)
}
