// Package kubewatcher serves k8s.apply, k8s.wait, k8s.delete and the k8s source. It keeps one watch for each kind and
// namespace that somebody waits on, and publishes the changes of readiness that those show.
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
	"github.com/muster-fleet/muster/services/kube-watcher/internal/object"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// interval is how often a try asks after a kind or a namespace that is not there yet. One that waits on an object only
// reads the cache that often, and a change wakes it at once.
const interval = 2 * time.Second

// Config configures the service.
type Config struct {
	Worker worker.Config
	spec.Settings
}

// Serve is Run with the settings that w holds.
func Serve(ctx context.Context, w worker.Config) error {
	// A mistyped `via` must not reach whichever cluster ~/.kube/config points at.
	if w.Backend != task.DefaultBackend && len(w.Settings) == 0 {
		return fmt.Errorf("not configured: set backends.%s.kubernetes.kubeconfig or .context in muster.yaml", w.Backend)
	}
	settings, err := action.ReadSettings[spec.Settings](w.Settings)
	if err != nil {
		return err
	}
	return Run(ctx, Config{Worker: w, Settings: settings})
}

// Run serves until ctx ends. It returns an error only for a kubeconfig that cannot be right: a cluster that does not
// answer is asked again.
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
	worker.Supply(w, spec.Source, actions.Find)
	w.Doctor(client.Describe)
	return w.Run(ctx)
}
