package settings

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/service/outside"

	"github.com/muster-fleet/muster/pkg/action"
)

// workersKey is the setting that lists the workers built outside this repository. It is read first, because each of those
// workers declares more settings.
const workersKey = "workers"

// addOutside adds each outside worker to the catalogue. For LoadDeferred, it only notes whether there are any.
func (s *Settings) addOutside(document document, env environment) error {
	skipAll := func(string, *yaml.Node) bool { return true }
	file, err := document.read([]setting{{key: workersKey, isList: true}}, nil, skipAll)
	if err != nil {
		return err
	}
	list := env.source(workersKey)
	if list.text == "" {
		list = file.under("")(workersKey)
	}
	if s.loadAll != nil {
		s.partial = list.text != ""
		return nil
	}
	s.Outside = map[string]string{}
	for entry := range strings.SplitSeq(list.text, ",") {
		entry := value{text: strings.TrimSpace(entry), dir: list.dir}
		if entry.text == "" {
			continue
		}
		if err := s.addWorker(entry.path(env.get("HOME"))); err != nil {
			return fmt.Errorf("%s: %w", list.origin, err)
		}
	}
	return nil
}

func (s *Settings) addWorker(path string) error {
	path, err := filepath.Abs(path) // so that a bare name is never searched in PATH
	if err != nil {
		return err
	}
	w, err := outside.Load(path)
	if err != nil {
		return err
	}
	catalog, err := s.Catalog.Add(w)
	if err == nil {
		err = s.checkKeys(w)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	s.Catalog, s.Outside[w.Name] = catalog, path
	return nil
}

// checkKeys returns an error if one of the worker's settings clashes with an existing setting. Two settings clash if they
// have the same environment variable. The worker also may not use a section of muster.yaml that is already in use.
func (s *Settings) checkKeys(w action.Worker) error {
	taken := append(keys(slices.Concat(s.general(), s.backendSettings(nil))), "backends", "config")
	for _, d := range w.Settings {
		own := keys([]setting{declared(d, nil)})
		for _, key := range own {
			for _, other := range taken {
				if variable(key) == variable(other) {
					return fmt.Errorf("the settings %s and %s would share the variable %s; rename one", key, other, variable(key))
				}
				if section(key) == section(other) && !slices.ContainsFunc(w.Settings, declares(other)) {
					return fmt.Errorf("the settings section %s is reserved by muster; choose another", section(key))
				}
			}
		}
		taken = append(taken, own...)
	}
	return nil
}

func declares(key string) func(action.Setting) bool {
	return func(d action.Setting) bool { return d.Key == key || d.Key+"_file" == key }
}

func section(key string) string {
	section, _, _ := strings.Cut(key, ".")
	return section
}
