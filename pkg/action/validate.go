package action

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

// These names end up in subjects, NATS's configuration and environment variables, so they are kept simple.
var (
	workerName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,39}$`)
	simpleName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,39}$`)
	dottedName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,39}\.[a-z][a-z0-9_]{0,39}$`)
	envName    = regexp.MustCompile(`^[A-Z][A-Z0-9_]*$`)
)

// maxInputs limits the length of an action's Inputs, because every task message carries their values.
const maxInputs = 8

// reserved are the names that muster itself uses, by their kind.
var reserved = map[string][]string{
	"name": {
		"admin", "ci", "coordinator", "dashboard", "notifier", "operator", "system", "viewer", // NATS users
		"cluster", "nats", "secrets", "store", // shown beside the workers, as by `muster doctor`
	},
	"noun":          {api.NounCommand, api.NounCustom},
	"source":        {"inventory", "manifests", "optional", "via"},
	"action prefix": {"event", "source"},
}

// Add returns the catalogue with one more worker. It refuses a worker that is not valid, or that uses any of another
// worker's names. For example, two workers with the same Noun would share event subjects, so one could publish results in
// the other's name.
func (c Catalog) Add(w Worker) (Catalog, error) {
	if err := w.validate(); err != nil {
		return nil, err
	}
	for _, other := range c {
		for _, name := range w.names() {
			if slices.Contains(other.names(), name) {
				return nil, fmt.Errorf("the %s %s is taken by the worker %s", name.kind, name.text, other.Name)
			}
		}
	}
	return append(slices.Clip(c), w), nil
}

type ownedName struct{ kind, text string }

// names returns the names that no other worker may use.
func (w Worker) names() []ownedName {
	names := []ownedName{{"name", w.Name}, {"noun", w.Noun}}
	// A worker owns the part of its actions' names before the dot. So dns.* in an allow list covers the actions of only one
	// worker.
	for _, a := range w.Actions {
		prefix, _, _ := strings.Cut(a.Name, ".")
		names = append(names, ownedName{"action prefix", prefix})
	}
	for _, s := range w.Sources {
		names = append(names, ownedName{"source", s.Name})
	}
	for _, s := range w.Settings {
		section, _, _ := strings.Cut(s.Key, ".")
		names = append(names, ownedName{"settings section", section})
	}
	return names
}

func (w Worker) validate() error {
	if !workerName.MatchString(w.Name) {
		return fmt.Errorf("a worker's name must be lower-case letters, digits and -, such as dns-updater, not %.80q", w.Name)
	}
	if !simpleName.MatchString(w.Noun) {
		return fmt.Errorf("a worker's noun must be lower-case letters, digits and _, such as record, not %.80q", w.Noun)
	}
	for _, name := range w.names() {
		if slices.Contains(reserved[name.kind], name.text) {
			return fmt.Errorf("the %s %s is reserved by muster; choose another", name.kind, name.text)
		}
	}
	if len(w.Actions)+len(w.Sources) == 0 {
		return errors.New("a worker needs at least one action or source")
	}
	return errors.Join(
		validateEach("action", w.Actions, func(a Action) (string, error) { return a.Name, a.validate(w.Service) }),
		validateEach("source", w.Sources, func(s Source) (string, error) { return s.Name, s.validate(w.Service) }),
		validateEach("setting", w.Settings, func(s Setting) (string, error) { return s.Key, s.validate(w) }))
}

// validateEach returns the first error, and refuses a name that is declared twice.
func validateEach[T any](kind string, items []T, validate func(T) (name string, err error)) error {
	seen := map[string]bool{}
	for _, item := range items {
		name, err := validate(item)
		if err == nil && seen[name] {
			err = errors.New("this name is declared twice")
		}
		if err != nil {
			return fmt.Errorf("%s %.80q: %w", kind, name, err)
		}
		seen[name] = true
	}
	return nil
}

var errOtherService = errors.New("the field Service must equal the worker's Service")

func (a Action) validate(service Service) error {
	switch {
	case !dottedName.MatchString(a.Name):
		return errors.New("the name must be two lower-case words with a dot between, such as dns.record")
	case a.Service != service:
		return errOtherService
	case a.Timeout <= 0:
		return errors.New("the timeout must be greater than zero")
	case len(a.Inputs) > maxInputs:
		return fmt.Errorf("an action may have at most %d inputs", maxInputs)
	}
	return nil
}

func (s Source) validate(service Service) error {
	if !simpleName.MatchString(s.Name) {
		return errors.New("the name must be one lower-case word, such as netbox")
	}
	if s.Service != service {
		return errOtherService
	}
	return nil
}

func (s Setting) validate(w Worker) error {
	isMusters := strings.HasPrefix(s.Env, "MUSTER_") || strings.HasPrefix(s.Env, "NATS_")
	switch {
	case !dottedName.MatchString(s.Key) && (s.Key != "model" || !w.KeepsModel()):
		return errors.New("the key must be two lower-case words with a dot between, such as dns.server")
	case settingTypes[s.Type] == nil:
		return errors.New("the type must be text, bool, duration or list")
	case s.Env != "" && (isMusters || !envName.MatchString(s.Env)):
		return errors.New("env must be a variable's name in capitals that does not start with MUSTER_ or NATS_")
	}
	return nil
}
