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

	"github.com/google/renameio/v2"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
)

const siteFile = "site.json"

// SecretsDir can be passed to DifferingSettings among the workers' names, to compare the secrets directory as well.
const SecretsDir = "secrets"

// siteHashes holds a hash of each site setting, by worker and then by setting. A site setting decides which site a plan
// acts on, or as which user; the URL of MAAS is an example. Passwords are left out, because a password could be guessed
// from its hash.
type siteHashes map[string]map[string]string

func hashSiteSettings(s *settings.Settings) siteHashes {
	hashes := siteHashes{}
	add := func(worker, setting, value string) {
		if hashes[worker] == nil {
			hashes[worker] = map[string]string{}
		}
		hashes[worker][setting] = fmt.Sprintf("%x", sha256.Sum256([]byte(value)))
	}
	if s.Secrets != "" {
		add(SecretsDir, "secrets", realPaths(s.Secrets))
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
	return hashes
}

// siteValues returns the values of a worker's settings that are declared with Site, normalised for comparison. It returns
// nil if none is set. An unset optional setting is included as "", because its default may differ from a value that the
// other process has set.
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
		compared[d.Key] = strings.TrimRight(value, "/")
		anySet = anySet || isSet
	}
	if !anySet {
		return nil
	}
	return compared
}

// realPaths makes each path in a PATH-style list absolute and resolves its symbolic links, so that the result does not
// depend on the working directory.
func realPaths(list string) string {
	paths := filepath.SplitList(list)
	for i, path := range paths {
		paths[i], _ = filepath.Abs(path) // on an error the path is empty, and so equals no real path
		if resolved, err := filepath.EvalSymlinks(paths[i]); err == nil {
			paths[i] = resolved
		}
	}
	return strings.Join(paths, string(filepath.ListSeparator))
}

// SaveSiteSettings records which backends, model and secrets directory `muster up` uses, for DifferingSettings to
// compare.
func (l *Lock) SaveSiteSettings(s *settings.Settings) error {
	data, _ := json.Marshal(hashSiteSettings(s)) // cannot fail
	if old, _ := os.ReadFile(l.path(siteFile)); slices.Equal(old, data) {
		return nil
	}
	if err := renameio.WriteFile(l.path(siteFile), data, 0o600); err != nil {
		return fmt.Errorf("record the server's settings in its store: %w", err)
	}
	return nil
}

// DifferingSettings returns the names of the settings that differ between this process (own) and the `muster up` that
// serves the store. It compares only the named workers' site settings, which decide what site a plan acts on. A worker is
// skipped if own sets none of them.
func (s Store) DifferingSettings(own *settings.Settings, workers []string) (names []string) {
	var served siteHashes
	data, _ := os.ReadFile(s.path(siteFile))
	_ = json.Unmarshal(data, &served) // if the file cannot be read, every setting counts as different
	given := hashSiteSettings(own)
	for _, worker := range workers {
		for _, setting := range slices.Sorted(maps.Keys(given[worker])) {
			if given[worker][setting] != served[worker][setting] {
				names = append(names, setting)
			}
		}
	}
	return names
}
