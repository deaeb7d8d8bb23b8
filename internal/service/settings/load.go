package settings

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
)

// Load reads the settings. builtIn are the workers that the program knows. flags holds the settings from the command
// line, by key; the key "config" names the settings file. Load runs each program in the setting `workers`, to get its
// manifest.
func Load(builtIn action.Catalog, flags map[string]string, lookupEnv func(string) (string, bool)) (*Settings, error) {
	return load(&Settings{Catalog: builtIn}, flags, lookupEnv)
}

// LoadPartial is like Load, but for a worker built outside this repository. Such a program knows only its own settings,
// so LoadPartial ignores unknown sections of muster.yaml.
func LoadPartial(own action.Catalog, flags map[string]string, lookupEnv func(string) (string, bool)) (*Settings, error) {
	return load(&Settings{Catalog: own, partial: true}, flags, lookupEnv)
}

// LoadDeferred is like Load, but does not run or read the programs and manifests in the setting `workers`. So a command
// such as `muster status` works even if one of those files is missing. Call LoadOutside if the command turns out to need
// them.
func LoadDeferred(
	builtIn action.Catalog, flags map[string]string, lookupEnv func(string) (string, bool),
) (*Settings, error) {
	loadAll := func() (*Settings, error) { return Load(builtIn, flags, lookupEnv) }
	return load(&Settings{Catalog: builtIn, loadAll: loadAll}, flags, lookupEnv)
}

// LoadOutside adds the outside workers and their settings, if LoadDeferred has left them out.
func (s *Settings) LoadOutside() error {
	if s.loadAll == nil {
		return nil
	}
	all, err := s.loadAll()
	if err == nil {
		s.Catalog, s.Outside, s.backends, s.loadAll = all.Catalog, all.Outside, all.backends, nil
	}
	return err
}

// environment looks up an environment variable, like os.LookupEnv.
type environment func(string) (string, bool)

func (e environment) get(name string) string {
	text, _ := e(name)
	return text
}

// source returns a setting's value from its MUSTER_* variable.
func (e environment) source(key string) value {
	text, given := e(variable(key))
	return value{text: text, origin: variable(key), given: given}
}

func load(s *Settings, flags map[string]string, env environment) (*Settings, error) {
	s.Backend, s.Retain = task.DefaultBackend, 30*24*time.Hour
	s.backends = map[string]action.Values{task.DefaultBackend: {}}
	document, err := readDocument(cmp.Or(flags["config"], env.get("MUSTER_CONFIG")))
	if err != nil {
		return nil, err
	}
	if !s.partial {
		if err := s.addOutside(document, env); err != nil {
			return nil, err
		}
	}
	file, err := document.read(s.general(), s.backendSettings(nil), s.skips)
	if err != nil {
		return nil, err
	}
	generalErr := s.loadGeneral(flags, env, file)
	return s, errors.Join(generalErr, s.loadBackends(env, file), s.loadWebhooks(env, file))
}

func (s *Settings) loadGeneral(flags map[string]string, env environment, file *file) (err error) {
	fromFlags := func(key string) value { return value{text: flags[key], origin: "--" + key} }
	home, rank := env.get("HOME"), map[string]int{}
	for _, setting := range s.general() {
		from, loadErr := setting.load(home, fromFlags, env.source, setting.fromAlias(env), file.under(""))
		rank[setting.key], err = from, errors.Join(err, loadErr)
	}
	s.closeEmptyLists(file.under(""), env.source)
	// The settings "context" and "server" both select a NATS server. Keep the one whose source has priority, so that
	// --context wins over a NATS_URL that is still set in the shell.
	if rank["context"] < rank["server"] {
		s.Server = ""
	}
	if s.Data == "" {
		s.Data = filepath.Join(cmp.Or(env.get("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "muster")
	}
	return err
}

// loadBackends reads the workers' settings. Environment variables apply only to s.Backend, which is the backend that this
// process serves.
func (s *Settings) loadBackends(env environment, file *file) (err error) {
	names := append([]string{task.DefaultBackend, s.Backend}, file.backends...)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if s.backends[name] == nil {
			s.backends[name] = action.Values{}
		}
		for _, setting := range s.backendSettings(s.backends[name]) {
			sources := []source{file.under("backends." + name + ".")}
			if name == task.DefaultBackend {
				sources = append(sources, file.under(""))
			}
			if name == s.Backend {
				sources = append([]source{env.source, setting.fromAlias(env)}, sources...)
			}
			_, loadErr := setting.load(env.get("HOME"), sources...)
			err = errors.Join(err, loadErr)
		}
	}
	return err
}
