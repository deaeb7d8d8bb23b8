// Package help describes the actions for a plan's author. Both `muster actions` and the reference page use it.
package help

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
)

// Action is the help for one action.
type Action struct {
	Name    string `json:"name"`
	Summary string `json:"summary,omitempty"`
	// Service is empty for an action that the coordinator serves.
	Service     string        `json:"service,omitempty"`
	Effect      action.Effect `json:"effect"`
	Timeout     string        `json:"timeout"`
	NeedsParent bool          `json:"needs_parent,omitempty"`
	Outputs     []string      `json:"outputs,omitempty"`
	// Settings names those that the action's worker cannot do without.
	Settings []string `json:"settings,omitempty"`
	Keys     []Key    `json:"keys"`
}

// Texts returns the comment on a field of a parameter struct. key is the field's path in a plan, such as disks.size.
type Texts func(key string, of reflect.Type, field string) string

// Describe returns the help for an action, without its Summary.
func Describe(catalog action.Catalog, a action.Action, texts Texts) Action {
	described := Action{
		Name: a.Name, Service: a.Service.Name, Effect: a.Effect, Timeout: task.Span(a.Timeout),
		NeedsParent: a.NeedsParent, Outputs: a.Outputs, Keys: Keys(reflect.ValueOf(a.Defaults), texts),
	}
	worker, _ := catalog.Worker(a.Service.Name)
	for _, setting := range worker.Settings {
		if setting.Required {
			described.Settings = append(described.Settings, setting.Key)
		}
	}
	return described
}

var effects = map[action.Effect]string{
	action.Waits: "It only reads", action.Remedies: "It only reads, but a retry may write", action.Changes: "It writes",
}

// Facts returns a few sentences on what the action does to its target, and on what it needs and gives.
func (a Action) Facts() string {
	facts := fmt.Sprintf("%s. Served by %s. Timeout: %s.", effects[a.Effect], cmp.Or(a.Service, "the coordinator"), a.Timeout)
	if a.NeedsParent {
		facts += " Each target needs a parent."
	}
	if len(a.Outputs) > 0 {
		facts += " Outputs: " + strings.ReplaceAll(strings.Join(a.Outputs, ", "), action.AnyOutput, "of any name") + "."
	}
	return facts
}
