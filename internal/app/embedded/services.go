package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/app/builtin"
	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/service/outside"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/coordinator"
)

// Coordinator returns the coordinator as a service of this host. The host fills in cfg's Conn, Holder, Clock, Log,
// AroundSweep and LocalUser.
func (h *Host) Coordinator(cfg coordinator.Config) Service {
	if h.store != "" {
		cfg.AroundSweep = h.aroundSweep
	}
	if !h.store.isServer() {
		cfg.LocalUser = localUser()
	}
	s := Service{Name: coordinator.Name, User: access.Coordinator, Run: func(ctx context.Context, w worker.Config) error {
		cfg.Conn, cfg.Holder, cfg.Clock, cfg.Log = w.Conn, w.Holder, w.Clock, w.Log
		return coordinator.Run(ctx, cfg)
	}}
	if cfg.ReadOnly {
		s.Name = "" // a read-only coordinator takes no lease
	}
	return s
}

// WithPolicy returns a copy of the service that refuses any task that the allow lists in policy forbid.
func (s Service) WithPolicy(policy *allow.Policy) Service {
	run := s.Run
	s.Run = func(ctx context.Context, w worker.Config) error {
		w.Allow = policy.Check
		return run(ctx, w)
	}
	return s
}

// SplitWorkerName is the inverse of task.Worker: it splits "maas-watcher/east" into the service and the backend.
// A name without a slash has the default backend.
func SplitWorkerName(name string) (service, backend string) {
	service, backend, _ = strings.Cut(name, "/")
	return service, cmp.Or(backend, task.DefaultBackend)
}

// Workers returns a service for each named worker, or an error that lists the settings that are missing.
//
// An entry of the setting `workers` may name a manifest file instead of a program. Workers leaves such a worker out,
// because it is started elsewhere and connects by itself.
func Workers(s *settings.Settings, names ...string) (services []Service, err error) {
	for _, name := range names {
		service, backend := SplitWorkerName(name)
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

// ConfiguredWorkers lists the workers that `muster up` starts, with names such as "maas-watcher" and "maas-watcher/east".
func ConfiguredWorkers(s *settings.Settings) (names []string) {
	for _, w := range s.Catalog {
		for _, backend := range configuredBackends(s, w) {
			names = append(names, task.Worker(w.Name, backend))
		}
	}
	slices.Sort(names)
	return names
}

// configuredBackends returns the backends for which to start a copy of the worker. In general, these are the backends for
// which any of the worker's settings is set. The exceptions are:
//   - An outside worker without a program is never started. The reclass worker is not started if no model is set.
//   - A worker that declares no settings, and the reclass worker, are started for the default backend only.
//   - port-prober is also started for the default backend, because only one of its actions needs a setting.
//   - An outside worker's program is also started for the default backend, unless its required settings are set only for
//     other backends.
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
	if w.NeedsNoSettings() && !slices.Contains(backends, task.DefaultBackend) {
		return append(backends, task.DefaultBackend)
	}
	if isOutside && !slices.Contains(backends, task.DefaultBackend) {
		if len(backends) == 0 || s.Lacks(w.Name, task.DefaultBackend) == nil {
			return append(backends, task.DefaultBackend)
		}
	}
	return backends
}
