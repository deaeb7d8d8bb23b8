package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/app/builtin"
	"github.com/muster-fleet/muster/internal/service/outside"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/coordinator"
)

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
		if a := p.Actions[stage.Action]; a.Service.Name != "" && hasWork {
			names = append(names, task.Worker(a.Service.Name, cmp.Or(stage.Via, task.DefaultBackend)))
		}
	}
	if p.UsesModel {
		names = append(names, api.ModelService)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Split undoes task.Worker.
func Split(name string) (service, backend string) {
	service, backend, _ = strings.Cut(name, "/")
	return service, cmp.Or(backend, task.DefaultBackend)
}

// Services returns the named workers, or an error that says which settings they lack. It leaves out a worker of which
// the settings have only the manifest: that worker connects from elsewhere.
func Services(s *settings.Settings, names ...string) (services []Service, err error) {
	for _, name := range names {
		service, backend := Split(name)
		declared, known := s.Catalog.Worker(service)
		if !known {
			return nil, fmt.Errorf("the worker %s is not built in, and the setting `workers` does not list it", service)
		}
		path, isOutside := s.Outside[service]
		if isOutside && !outside.IsProgram(path) {
			continue
		}
		err = errors.Join(err, s.Lacks(service, backend))
		values := s.Values(declared, backend)
		if isOutside {
			launch := outside.Launch{Backend: backend, Settings: values, Secrets: s.Secrets, Allow: s.Allow.Lists()}
			services = append(services, Service{Name: name, child: &child{path, launch}})
			continue
		}
		services = append(services, Service{Name: name, Run: func(ctx context.Context, w worker.Config) error {
			w.Backend, w.Settings, w.Secrets, w.Allow = backend, values, s.Secrets, s.Allow.Check
			return builtin.Workers()[service].Serve(ctx, w)
		}})
	}
	return services, err
}

// Configured lists the workers that `muster up` starts, each with its backend.
func Configured(s *settings.Settings) (names []string) {
	for _, w := range s.Catalog {
		for _, backend := range configuredBackends(s, w) {
			names = append(names, task.Worker(w.Name, backend))
		}
	}
	slices.Sort(names)
	return names
}

// configuredBackends returns the backends for which any of the worker's settings is set. A worker that has no settings
// gets the default backend. So does a listed program, unless it needs settings and has them only for other backends.
func configuredBackends(s *settings.Settings, w action.Worker) []string {
	onlyDefault := []string{task.DefaultBackend}
	path, isOutside := s.Outside[w.Name]
	switch {
	case isOutside && !outside.IsProgram(path), w.KeepsModel() && s.Model == "":
		return nil
	case len(w.Settings) == 0, w.KeepsModel():
		return onlyDefault
	}
	backends := slices.DeleteFunc(s.Backends(), func(backend string) bool { return len(s.Values(w, backend)) == 0 })
	if isOutside && !slices.Contains(backends, task.DefaultBackend) {
		if len(backends) == 0 || s.Lacks(w.Name, task.DefaultBackend) == nil {
			return append(backends, task.DefaultBackend)
		}
	}
	return backends
}
