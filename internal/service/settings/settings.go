// Package settings gathers what muster's programs are configured with: from flags, then MUSTER_* variables,
// then muster.yaml. The setting maas.api_key is MUSTER_MAAS_API_KEY in the one and api_key under maas in the other.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// Settings are all settings. A program reads those that concern it.
type Settings struct {
	// These say how to reach NATS, as the nats CLI's flags do.
	Server, Context, Creds, CA, Cert, Key string
	// TLS is what this process's own NATS server and dashboard present.
	TLS TLS

	Data, Model, Secrets string
	LogLevel             string
	// Metrics is where to serve metrics and health, if anywhere.
	Metrics   string
	Dashboard Dashboard
	Reclass   Reclass
	// Allow limits what plans may ask of the services.
	Allow allow.Policy
	// Backend names the backend that a worker of its own serves.
	Backend string
	// Backends holds the default one under task.DefaultBackend, and the others by their `via`.
	Backends map[string]*Backend

	Store         store.Layout
	Retain, Grace time.Duration

	// given holds the backend, a slash and the key of each setting that has a value.
	given map[string]bool
}

// Backend holds the addresses and credentials of one backend of each kind.
type Backend struct {
	MAAS       MAAS
	Libvirt    Libvirt
	Salt       Salt
	Kubernetes Kubernetes
}

func (b *Backend) settings() []setting {
	return slices.Concat(b.MAAS.settings(), b.Libvirt.settings(), b.Salt.settings(), b.Kubernetes.settings())
}

// setting is one key, and where its value goes.
type setting struct {
	key    string
	set    func(string) error
	isPath bool
	// isSecret allows key_file in its place.
	isSecret bool
	// isList allows a YAML list, which set gets with commas between.
	isList bool
	// alias is the variable that the backend's own CLI reads.
	alias string
	// neededBy is the service that cannot run without it.
	neededBy string
}

func text(into *string) func(string) error {
	return func(value string) error {
		*into = value
		return nil
	}
}

func (s *Settings) general() []setting {
	return slices.Concat(s.Reclass.settings(), s.Dashboard.settings(), s.allowSettings(), []setting{
		{key: "server", set: text(&s.Server), isSecret: true, alias: "NATS_URL"},
		{key: "context", set: text(&s.Context), alias: "NATS_CONTEXT"},
		{key: "creds", set: text(&s.Creds), isPath: true, alias: "NATS_CREDS"},
		{key: "ca", set: text(&s.CA), isPath: true, alias: "NATS_CA"},
		{key: "cert", set: text(&s.Cert), isPath: true, alias: "NATS_CERT"},
		{key: "key", set: text(&s.Key), isPath: true, alias: "NATS_KEY"},
		{key: "tls.cert_file", set: text(&s.TLS.CertFile), isPath: true},
		{key: "tls.key_file", set: text(&s.TLS.KeyFile), isPath: true},
		{key: "data", set: text(&s.Data), isPath: true},
		{key: "model", set: text(&s.Model), isPath: true},
		{key: "secrets", set: text(&s.Secrets), isPath: true},
		{key: "metrics", set: text(&s.Metrics)},
		{key: "backend", set: func(value string) error {
			s.Backend = value
			return api.CheckToken(value)
		}},
		{key: "log_level", set: func(value string) error {
			if _, err := zerolog.ParseLevel(value); err != nil {
				return errors.New("must be debug, info, warn or error")
			}
			s.LogLevel = value
			return nil
		}},
		{key: "store.size", set: func(value string) error {
			size, err := humanize.ParseBytes(value)
			if s.Store.LogSize = int64(size); err != nil || size < 4<<20 || size > 1<<48 {
				return errors.New("must be a size of at least 4MiB, such as 2GiB")
			}
			return nil
		}},
		{key: "store.replicas", set: func(value string) (err error) {
			if s.Store.Replicas, err = strconv.Atoi(value); err != nil || s.Store.Replicas < 1 || s.Store.Replicas > 5 {
				return errors.New("must be a number from 1 to 5")
			}
			return nil
		}},
		{key: "lease", set: duration(&s.Store.Lease, time.Second)},
		{key: "grace", set: duration(&s.Grace, time.Second)},
		{key: "retain", set: duration(&s.Retain, time.Second)},
	})
}

func duration(into *time.Duration, least time.Duration) func(string) error {
	return func(value string) error {
		if (*action.Duration)(into).UnmarshalText([]byte(value)) != nil || *into < least {
			return fmt.Errorf("must be a duration of at least %s, such as 90s or 720h", least)
		}
		return nil
	}
}

func flag(into *bool) func(string) error {
	return func(value string) error {
		switch strings.ToLower(value) {
		case "true", "yes", "on", "1":
			*into = true
		case "false", "no", "off", "0":
		default:
			return errors.New("must be true or false")
		}
		return nil
	}
}

// value is a setting as one source gives it.
type value struct {
	text   string
	origin string // for errors
	dir    string // what a relative path starts from
	given  bool   // the source has the key, even if its text is empty
}

// source looks a key up. It gives no text for one that it does not set.
type source func(key string) value

func variable(key string) string {
	return "MUSTER_" + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

// Load reads the settings. flags holds those given on the command line, by key; "config" names the file.
func Load(flags map[string]string, lookupEnv func(string) (string, bool)) (*Settings, error) {
	getenv := func(name string) string {
		text, _ := lookupEnv(name)
		return text
	}
	s := &Settings{Backend: task.DefaultBackend, Backends: map[string]*Backend{}, Retain: 30 * 24 * time.Hour}
	s.given = map[string]bool{}
	file, err := readFile(cmp.Or(flags["config"], getenv("MUSTER_CONFIG")))
	if err != nil {
		return nil, err
	}
	fromFlags := func(key string) value { return value{text: flags[key], origin: "--" + key} }
	fromVariables := func(key string) value {
		text, given := lookupEnv(variable(key))
		return value{text: text, origin: variable(key), given: given}
	}
	home, rank := getenv("HOME"), map[string]int{}
	for _, setting := range s.general() {
		from, fault := setting.load(home, fromFlags, fromVariables, setting.fromAlias(lookupEnv), file.under(""))
		rank[setting.key], err = from, errors.Join(err, fault)
	}
	s.closeEmptyLists(file.under(""), fromVariables)
	// Both say which server to use, so --context must beat a NATS_URL that a shell still has.
	if rank["context"] < rank["server"] {
		s.Server = ""
	}
	// The variables describe the backend that this process is for, which is the default one unless it is told another.
	for _, name := range append(file.backends, task.DefaultBackend, s.Backend) {
		if s.Backends[name] != nil {
			continue
		}
		s.Backends[name] = &Backend{}
		for _, setting := range s.Backends[name].settings() {
			sources := []source{file.under("backends." + name + ".")}
			if name == task.DefaultBackend {
				sources = append(sources, file.under(""))
			}
			if name == s.Backend {
				sources = append([]source{fromVariables, setting.fromAlias(lookupEnv)}, sources...)
			}
			from, fault := setting.load(home, sources...)
			s.given[name+"/"+setting.key], err = from < len(sources), errors.Join(err, fault)
		}
	}
	if s.Data == "" {
		s.Data = filepath.Join(cmp.Or(getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "muster")
	}
	return s, err
}

func (s setting) fromAlias(lookupEnv func(string) (string, bool)) source {
	return func(key string) value {
		if key != s.key || s.alias == "" {
			return value{}
		}
		text, given := lookupEnv(s.alias)
		return value{text: text, origin: s.alias, given: given}
	}
}

// load takes the value from the first source that has one, and returns that source's place in the list.
func (s setting) load(home string, sources ...source) (from int, err error) {
	for i, lookUp := range sources {
		v, indirect := lookUp(s.key), lookUp(s.key+"_file")
		if err := cmp.Or(v.refuseEmpty(), indirect.refuseEmpty()); s.isSecret && err != nil {
			return i, err
		}
		if s.isSecret && indirect.text != "" {
			if v.text != "" {
				return i, fmt.Errorf("%s and %s are both set; keep one", v.origin, indirect.origin)
			}
			if v, err = indirect.read(home); err != nil {
				return i, fmt.Errorf("%s: %w", indirect.origin, err)
			}
		}
		if v.text == "" {
			continue
		}
		if s.isPath {
			v.text = v.path(home)
		}
		if err := s.set(v.text); err != nil {
			return i, fmt.Errorf("%s: %w", v.origin, err)
		}
		return i, nil
	}
	return len(sources), nil
}

// refuseEmpty is for secrets. An empty one was meant to have a value, so it must not count as unset.
func (v value) refuseEmpty() error {
	if v.given && strings.TrimSpace(v.text) == "" {
		return fmt.Errorf("%s is empty; give it a value, or remove it. A value that starts with # needs quotes", v.origin)
	}
	return nil
}

// read returns the secret in the file that v names. Its errors leave the name out, which may be the secret itself.
func (v value) read(home string) (value, error) {
	data, err := os.ReadFile(v.path(home))
	if err != nil {
		return v, fmt.Errorf("cannot read the file that it names: %w", errors.Unwrap(err))
	}
	if v.text = strings.TrimRight(strings.TrimPrefix(string(data), "\uFEFF"), "\r\n"); v.text == "" {
		return v, errors.New("the file is empty")
	}
	return v, nil
}

func (v value) path(home string) string {
	if rest, ok := strings.CutPrefix(v.text, "~/"); ok && home != "" {
		return filepath.Join(home, rest)
	}
	if filepath.IsAbs(v.text) {
		return v.text
	}
	return filepath.Join(v.dir, v.text)
}

// Lacks returns an error that names a setting without which a service cannot serve a backend, if there is one.
func (s *Settings) Lacks(service, backend string) error {
	var missing []string
	if service == "reclass" && s.Model == "" {
		missing = append(missing, variable("model"))
	}
	for _, need := range new(Backend).settings() {
		switch {
		case need.neededBy != service || s.given[backend+"/"+need.key]:
		case backend == s.Backend:
			missing = append(missing, cmp.Or(need.alias, variable(need.key)))
		default:
			missing = append(missing, "backends."+backend+"."+need.key+" in muster.yaml")
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s is not configured: set %s", task.Worker(service, backend), strings.Join(missing, " and "))
	}
	return nil
}

// Mentions tells whether the settings have anything to say about a backend of the kind whose keys start with section.
func (s *Settings) Mentions(section, backend string) bool {
	return slices.ContainsFunc(new(Backend).settings(), func(one setting) bool {
		return strings.HasPrefix(one.key, section+".") && s.given[backend+"/"+one.key]
	})
}
