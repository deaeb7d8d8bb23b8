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
)

// Secrets stands for the secrets directory in a list of services.
const Secrets = "secrets"

// site holds the settings that decide what a plan acts on, and as whom: a hash of each, by service and setting.
// It leaves out passwords, which could be guessed from their hashes.
type site map[string]map[string]string

func siteOf(s *settings.Settings) site {
	all := site{}
	add := func(service, setting string, values ...string) {
		if strings.Join(values, "") == "" {
			return
		}
		if all[service] == nil {
			all[service] = map[string]string{}
		}
		all[service][setting] = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", values)))
	}
	add(Model, "model", realPaths(s.Model))
	add(Secrets, "secrets", realPaths(s.Secrets))
	for name, b := range s.Backends {
		prefix := "backends." + name + "."
		if name == task.DefaultBackend {
			prefix = ""
		}
		add(task.Worker("maas-watcher", name), prefix+"maas.url", strings.TrimRight(b.MAAS.URL, "/"))
		add(task.Worker("maas-watcher", name), prefix+"maas.api_key", b.MAAS.APIKey)
		add(task.Worker("salt-bridge", name), prefix+"salt.url", strings.TrimRight(b.Salt.URL, "/"))
		add(task.Worker("salt-bridge", name), prefix+"salt.username", b.Salt.Username)
		add(task.Worker("kvm-provisioner", name), prefix+"libvirt.*", b.Libvirt.URI, b.Libvirt.Pool)
		add(task.Worker("kube-watcher", name), prefix+"kubernetes.*", realPaths(b.Kubernetes.Kubeconfig), b.Kubernetes.Context)
	}
	return all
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
