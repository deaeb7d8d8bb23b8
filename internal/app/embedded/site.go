package embedded

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/google/renameio/v2"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/task"
)

// Secrets stands for the secrets directory in a list of services.
const Secrets = "secrets"

// site holds the settings that decide what a plan acts on, and as whom: a hash of each, by service and setting.
// It leaves out passwords, which could be guessed from their hashes.
type site map[string]map[string]string

func siteOf(s *settings.Settings) site {
	all := site{}
	add := func(service, setting, value string) {
		if all[service] == nil {
			all[service] = map[string]string{}
		}
		all[service][setting] = fmt.Sprintf("%x", sha256.Sum256([]byte(value)))
	}
	if s.Secrets != "" {
		add(Secrets, "secrets", realPaths(s.Secrets))
	}
	for _, w := range s.Catalog {
		for _, backend := range s.Backends() {
			prefix := "backends." + backend + "."
			if backend == task.DefaultBackend {
				prefix = ""
			}
			for key, value := range siteValues(w, s.Values(w, backend)) {
				add(task.Worker(w.Name, backend), prefix+key, value)
			}
		}
	}
	return all
}

// siteValues returns the values that say which site a worker acts on, in a form that can be compared. If any is set, so
// is each optional one that is not, because its default is a choice too.
func siteValues(w action.Worker, values action.Values) map[string]string {
	compared, anySet := map[string]string{}, false
	for _, d := range w.Settings {
		value, isSet := values[d.Key]
		if !d.Site || (!isSet && d.Required) {
			continue
		}
		if d.Path {
			value = realPaths(value)
		}
		compared[d.Key], anySet = strings.TrimRight(value, "/"), anySet || isSet
	}
	if !anySet {
		return nil
	}
	return compared
}

// realPaths spells a path, or each in a list of paths, in the same way in every working directory.
func realPaths(list string) string {
	paths := filepath.SplitList(list)
	for i, path := range paths {
		paths[i], _ = filepath.Abs(path) // without a working directory, it matches no other
		if resolved, err := filepath.EvalSymlinks(paths[i]); err == nil {
			paths[i] = resolved
		}
	}
	return strings.Join(paths, string(filepath.ListSeparator))
}

// NoteSite records which backends, model and secrets the store is being served with.
func (l *Lock) NoteSite(s *settings.Settings) error {
	data, _ := json.Marshal(siteOf(s)) // plain values
	if old, _ := os.ReadFile(l.path("site.json")); slices.Equal(old, data) {
		return nil
	}
	if err := renameio.WriteFile(l.path("site.json"), data, 0o600); err != nil {
		return fmt.Errorf("note the settings: %w", err)
	}
	return nil
}

// Differences names the settings of some services that s gives, and that the store is not being served with.
func (s Store) Differences(own *settings.Settings, services []string) (names []string) {
	var served site
	data, _ := os.ReadFile(s.path("site.json"))
	_ = json.Unmarshal(data, &served) // without it, no setting is known to be the same
	given := siteOf(own)
	for _, service := range services {
		for _, setting := range slices.Sorted(maps.Keys(given[service])) {
			if given[service][setting] != served[service][setting] {
				names = append(names, setting)
			}
		}
	}
	return names
}
