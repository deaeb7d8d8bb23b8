package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/service/daemon"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/coordinator"
	kubewatcher "github.com/muster-fleet/muster/services/kube-watcher"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
	portprober "github.com/muster-fleet/muster/services/port-prober"
	"github.com/muster-fleet/muster/services/reclass"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
)

// Model is the name of the service that answers for the model.
const Model = "reclass"

var serves = map[string]daemon.Serve{
	"maas-watcher":    maaswatcher.Serve,
	"kvm-provisioner": kvmprovisioner.Serve,
	"salt-bridge":     saltbridge.Serve,
	"kube-watcher":    kubewatcher.Serve,
	"port-prober":     portprober.Serve,
	Model:             reclass.Serve,
}

// Workers lists the services that act on a backend.
func Workers() []string { return slices.Sorted(maps.Keys(serves)) }

// Coordinator returns the coordinator, with what the host gives each service filled in.
func Coordinator(cfg coordinator.Config) Service {
	s := Service{Name: coordinator.Name, User: access.Coordinator, Run: func(ctx context.Context, w worker.Config) error {
		cfg.Conn, cfg.Holder, cfg.Clock, cfg.Log = w.Conn, w.Holder, w.Clock, w.Log
		if h, ok := ctx.Value(hostKey{}).(*Host); ok && h.store != "" {
			cfg.AroundSweep = h.aroundSweep
		}
		return coordinator.Run(ctx, cfg)
	}}
	if cfg.ReadOnly {
		s.Name = ""
	}
	return s
}

// Needs lists the services that a plan needs for some of its targets, or for all if none are given.
// They are named as in a report.
func Needs(p *plan.Plan, only []int) (names []string) {
	picked := func(target int) bool {
		_, found := slices.BinarySearch(only, target)
		return found || len(only) == 0
	}
	for _, source := range p.Unanswered {
		names = append(names, task.Worker(source.Service, cmp.Or(source.Via, task.DefaultBackend)))
	}
	for _, stage := range p.Stages {
		hasWork := len(stage.Unanswered) > 0 || slices.ContainsFunc(stage.Targets, picked)
		if a, _ := action.Find(stage.Action); a.Service.Name != "" && hasWork {
			names = append(names, task.Worker(a.Service.Name, cmp.Or(stage.Via, task.DefaultBackend)))
		}
	}
	if p.UsesModel {
		names = append(names, Model)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Split undoes task.Worker.
func Split(name string) (service, backend string) {
	service, backend, _ = strings.Cut(name, "/")
	return service, cmp.Or(backend, task.DefaultBackend)
}

// Services returns the named services, or an error that says which settings they lack.
func Services(s *settings.Settings, names ...string) (services []Service, err error) {
	for _, name := range names {
		service, backend := Split(name)
		serve := serves[service]
		if serve == nil {
			return nil, fmt.Errorf("this muster has no %s", service)
		}
		err = errors.Join(err, s.Lacks(service, backend))
		services = append(services, Service{Name: name, Run: func(ctx context.Context, w worker.Config) error {
			w.Backend, w.Secrets, w.Allow = backend, s.Secrets, s.Allow.Check
			return serve(ctx, s, w)
		}})
	}
	return services, err
}

// Configured lists the services that the settings point at a backend, and those that need none.
func Configured(s *settings.Settings) (names []string) {
	for _, backend := range slices.Sorted(maps.Keys(s.Backends)) {
		isDefault := backend == task.DefaultBackend
		for service, wanted := range map[string]bool{
			"maas-watcher": s.Mentions("maas", backend), "kvm-provisioner": s.Mentions("libvirt", backend),
			"salt-bridge": s.Mentions("salt", backend), "kube-watcher": s.Mentions("kubernetes", backend),
			"port-prober": isDefault, Model: isDefault && s.Model != "",
		} {
			if wanted {
				names = append(names, task.Worker(service, backend))
			}
		}
	}
	slices.Sort(names)
	return names
}
