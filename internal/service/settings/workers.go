package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// declared converts a worker's declaration of a setting into a setting that can be loaded. Loading it stores the value in
// values.
func declared(d action.Setting, values action.Values) setting {
	return setting{
		key: d.Key, isPath: d.Path, isSecret: d.Secret, isList: d.Type == action.ListSetting, alias: d.Env,
		set: func(text string) error {
			values[d.Key] = text
			return d.Check(text)
		},
	}
}

// backendSettings returns the settings that can have a different value for each backend.
func (s *Settings) backendSettings(values action.Values) (all []setting) {
	for _, w := range s.Catalog {
		for _, d := range w.Settings {
			if !w.KeepsModel() {
				all = append(all, declared(d, values))
			}
		}
	}
	return all
}

// modelKey is the setting that names the reclass model's directory. The reclass worker declares it, but it is loaded as a
// general setting, because CLI commands read the model too.
const modelKey = "model"

// modelSettings returns the reclass worker's settings, except for modelKey. They are stored under the default backend,
// because that worker cannot have named backends.
func (s *Settings) modelSettings() (all []setting) {
	w, _ := s.Catalog.Worker(api.ModelService)
	for _, d := range w.Settings {
		if d.Key != modelKey {
			all = append(all, declared(d, s.backends[task.DefaultBackend]))
		}
	}
	return all
}

// Backends returns the names of the backends, the default one included, in order.
func (s *Settings) Backends() []string { return slices.Sorted(maps.Keys(s.backends)) }

// Values returns those of a worker's settings that are set for a backend.
func (s *Settings) Values(w action.Worker, backend string) action.Values {
	values := action.Values{}
	for _, d := range w.Settings {
		text := s.backends[backend][d.Key]
		if d.Key == modelKey {
			text = s.Model
		}
		if text != "" {
			values[d.Key] = text
		}
	}
	return values
}

// Lacks checks that all of a service's required settings are set for a backend. Its error names the missing settings.
func (s *Settings) Lacks(service, backend string) error {
	w, _ := s.Catalog.Worker(service)
	values := s.Values(w, backend)
	var missing []string
	for _, d := range w.Settings {
		switch {
		case !d.Required || values[d.Key] != "":
		case backend == s.Backend || w.KeepsModel():
			missing = append(missing, cmp.Or(d.Env, variable(d.Key)))
		default:
			missing = append(missing, "backends."+backend+"."+d.Key+" in muster.yaml")
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s is not configured: set %s", task.Worker(service, backend), strings.Join(missing, " and "))
	}
	return nil
}
