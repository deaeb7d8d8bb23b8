package action

import (
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
)

// Worker declares all that muster knows of one worker. The plan parser, the NATS users, the allow lists and the
// settings are derived from it.
type Worker struct {
	// Service is also the Service of each action and source.
	Service
	// Summary names what the worker acts on, such as "MAAS".
	Summary  string
	Actions  []Action
	Sources  []Source
	Settings []Setting
	// SettingsAreOptional makes a server start a built-in worker even if none of its settings is set.
	SettingsAreOptional bool
}

// KeepsModel tells whether this is the worker that serves the reclass model, and so answers a plan's {model: …}
// references. A muster installation has only one model, so that worker cannot have named backends.
func (w Worker) KeepsModel() bool { return w.Name == api.ModelService }

// NeedsNoSettings tells whether a server starts this worker even if nothing is configured.
func (w Worker) NeedsNoSettings() bool { return len(w.Settings) == 0 || w.SettingsAreOptional }

// TakesReferences tells whether a plan can pass this worker a secret, a file or a value of the model.
func (w Worker) TakesReferences() bool {
	return slices.ContainsFunc(w.Actions, func(a Action) bool { return canHoldReference(a.Type) })
}

// Catalog holds the workers that plans can use.
type Catalog []Worker

// Worker returns the worker of that name.
func (c Catalog) Worker(name string) (Worker, bool) {
	return find(c, func(w Worker) bool { return w.Name == name })
}

// Actions returns every worker's actions, and event.wait.
func (c Catalog) Actions() (all []Action) {
	for _, w := range c {
		all = append(all, w.Actions...)
	}
	return append(all, EventWait.Action())
}

// Action returns the action of that name.
func (c Catalog) Action(name string) (Action, bool) {
	return find(c.Actions(), func(a Action) bool { return a.Name == name })
}

// Sources returns every worker's sources of targets.
func (c Catalog) Sources() (all []Source) {
	for _, w := range c {
		all = append(all, w.Sources...)
	}
	return all
}

// Source returns the source of that name.
func (c Catalog) Source(name string) (Source, bool) {
	return find(c.Sources(), func(s Source) bool { return s.Name == name })
}

func find[T any](list []T, matches func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list[i], true
	}
	return item, false
}
