package action

import (
	"encoding/json"
	"fmt"
	"reflect"
	"time"
)

// ManifestVersion is the format of Manifest.
const ManifestVersion = 1

// Manifest is a Worker as JSON, which `PROGRAM manifest` prints. It has the names and types of the parameters, but no
// Go code, so it lacks the Validate methods.
type Manifest struct {
	V int `json:"v"`
	Service
	Summary  string           `json:"summary,omitempty"`
	Actions  []ManifestAction `json:"actions"`
	Sources  []ManifestSource `json:"sources,omitempty"`
	Settings []Setting        `json:"settings,omitempty"`
}

// ManifestAction is an Action as JSON.
type ManifestAction struct {
	Name string `json:"name"`
	// Effect is a pointer so that a missing effect can be refused. Otherwise it would default to Waits, which is read-only.
	Effect      *Effect  `json:"effect"`
	Timeout     Duration `json:"timeout"`
	NeedsParent bool     `json:"needs_parent,omitempty"`
	Inputs      []string `json:"inputs,omitempty"`
	// Outputs may be left out. A plan can then use an output of any name.
	Outputs     []string         `json:"outputs,omitempty"`
	ReadOnlyIf  string           `json:"read_only_if,omitempty"`
	TogetherIf  string           `json:"together_if,omitempty"`
	PlanReasons []string         `json:"plan_reasons,omitempty"`
	Destroys    Destruction      `json:"destroys,omitzero"`
	Params      map[string]Shape `json:"params,omitempty"`
}

// ManifestSource is a Source as JSON.
type ManifestSource struct {
	Name  string `json:"name"`
	Query Shape  `json:"query"`
}

// Manifest returns the declaration as data. It returns an error if the declaration is not valid.
func (w Worker) Manifest() (*Manifest, error) {
	if err := w.validate(); err != nil {
		return nil, err
	}
	m := &Manifest{V: ManifestVersion, Service: w.Service, Summary: w.Summary, Settings: w.Settings}
	for _, a := range w.Actions {
		params, err := shapeOf(a.Type, 0)
		if err == nil && params.Type != shapeObject {
			err = fmt.Errorf("the parameters must be a struct, not %s", a.Type)
		}
		if err != nil {
			return nil, fmt.Errorf("action %s: %w", a.Name, err)
		}
		m.Actions = append(m.Actions, ManifestAction{
			Name: a.Name, Effect: &a.Effect, Timeout: Duration(a.Timeout),
			NeedsParent: a.NeedsParent, Inputs: a.Inputs, Outputs: a.Outputs, PlanReasons: a.PlanReasons,
			ReadOnlyIf: a.ReadOnlyIf, TogetherIf: a.TogetherIf, Destroys: a.Destroys, Params: params.Keys,
		})
	}
	for _, s := range w.Sources {
		query, err := shapeOf(s.Type, 0)
		if err != nil {
			return nil, fmt.Errorf("source %s: %w", s.Name, err)
		}
		m.Sources = append(m.Sources, ManifestSource{s.Name, query})
	}
	return m, nil
}

// Worker returns the declaration that the manifest describes. Its actions and sources check only keys and types.
func (m *Manifest) Worker() (Worker, error) {
	w := Worker{Service: m.Service, Summary: m.Summary, Settings: m.Settings}
	for _, a := range m.Actions {
		if a.Effect == nil {
			return w, fmt.Errorf("action %.80q has no effect key; set it to waits, remedies or changes", a.Name)
		}
		t, err := Shape{Type: shapeObject, Keys: a.Params}.goType(0)
		if err != nil {
			return w, fmt.Errorf("action %.80q: %w", a.Name, err)
		}
		if a.Outputs == nil {
			a.Outputs = []string{AnyOutput}
		}
		timeout := time.Duration(a.Timeout)
		w.Actions = append(w.Actions, Action{
			Name: a.Name, Traits: Traits{m.Service, *a.Effect, a.NeedsParent, a.Inputs, a.PlanReasons},
			Outputs: a.Outputs, ReadOnlyIf: a.ReadOnlyIf, TogetherIf: a.TogetherIf, Destroys: a.Destroys,
			Type: t, Defaults: reflect.Zero(t).Interface(), Timeout: timeout,
			Check: func(params Params) (time.Duration, error) {
				data, _ := json.Marshal(params) // cannot fail: the values are already JSON
				return timeout, unmarshal(data, reflect.New(t).Interface())
			},
		})
	}
	for _, s := range m.Sources {
		t, err := s.Query.goType(0)
		if err != nil {
			return w, fmt.Errorf("source %.80q: %w", s.Name, err)
		}
		w.Sources = append(w.Sources, Source{Name: s.Name, Service: m.Service, Type: t, Check: func(query json.RawMessage) error {
			return unmarshal(query, reflect.New(t).Interface())
		}})
	}
	return w, w.validate()
}
