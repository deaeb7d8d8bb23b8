// Package action has the types that declare a worker: its actions, its sources of targets and its settings. It does no
// I/O. To implement the declared actions, use package worker.
//
// A [Worker] lists the actions, each from a [Spec]. An action's name is two lower-case words with a dot between them.
// muster refuses a worker that shares its name, its noun, its settings section or an action's first word with another.
//
// An action's parameters are a struct, whose json tags give the keys of a stage's `with`. A field can be a string, a bool,
// an int (0 or more), another number, a [Duration], a [Size], an [Env], or a list, map or struct of those.
//
// Only a field of type any, or a map or list of any, may hold references such as {secret: NAME}, at any depth. It may also
// have {file: PATH} as its whole value. The action gets the values, with every ${{ }} filled in.
//
// A method Validate on the struct runs when a plan is read, and again in the worker. The first time, a secret or a file is
// still a reference, which [AsReference] recognises, and a value from the run is made up. Return [BadKey] to have the
// error reported with its line.
//
// muster reads these tags too:
//
//	reference:"only"  the plan must give a reference, never the value itself
//	distinct:"true"   no two targets of a stage may have the same value
//	script:"true"     a program parses the text, so a ${{ }} within it must give one plain word
//	program:"true"    the text is a program, so it takes no ${{ }}, and only the passwords in its file are masked
//	query:"true"      with script: outside quotes, where - or / is an operator, a ${{ }} must be a variable without operators
package action

import (
	"encoding/json"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"time"
)

// IsProgram tells whether a parameter's field has the tag program:"true".
func IsProgram(field reflect.StructField) bool { return field.Tag.Get("program") == "true" }

// Service names a worker.
type Service struct {
	Name string `json:"name"`
	// Noun is the word in the subjects of this worker's events: muster.event.<noun>.>. No other worker may publish on those
	// subjects.
	Noun string `json:"noun"`
}

// Effect says whether an action writes to its backend. An action that may write locks its target against other runs.
type Effect int

// Effects.
const (
	Waits    Effect = iota // only reads
	Remedies               // only reads on the first try; a retry may write, to repair what went wrong
	Changes                // writes
)

var effectNames = []string{Waits: "waits", Remedies: "remedies", Changes: "changes"}

// MarshalText implements encoding.TextMarshaler.
func (e Effect) MarshalText() ([]byte, error) {
	if e < 0 || int(e) >= len(effectNames) {
		return nil, fmt.Errorf("%d is not a valid action.Effect", e)
	}
	return []byte(effectNames[e]), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (e *Effect) UnmarshalText(text []byte) error {
	i := slices.Index(effectNames, string(text))
	if i < 0 {
		return fmt.Errorf("the effect must be waits, remedies or changes, not %.40q", text)
	}
	*e = Effect(i)
	return nil
}

// AnyOutput stands in Spec.Outputs for outputs whose names are known only once the action has run.
const AnyOutput = "*"

// Spec declares an action whose parameters are a struct P. If *P has any of these methods, muster calls them with each
// target's parameters:
//
//	Validate() error            when the plan is read, and again in the worker
//	ValidateReferences() error  only when the plan is read, while references to secrets are still in place
//	Timeout() time.Duration     the default timeout for these parameters, in place of the field Timeout
//	MinDuration() time.Duration the least time in which a try can succeed; a stage's timeouts must be longer
//	Needs() map[string][]string the values that each allow list must permit, such as image URLs under "images"
type Spec[P any] struct {
	Name    string
	Service Service
	Effect  Effect
	// ReadOnlyIf, if set, names a parameter. A stage in which that parameter is true has the effect Waits.
	ReadOnlyIf string
	// TogetherIf, if set, names a parameter. In a stage in which that parameter is true, all targets start at once; see
	// worker.Task.Together.
	TogetherIf string
	// Timeout is the default timeout, for a stage that does not set its own.
	Timeout time.Duration
	// NeedsParent makes a plan invalid if one of the action's targets has no parent.
	NeedsParent bool
	// Inputs names outputs of the target's earlier stages. The worker gets their values in Task.Inputs.
	Inputs []string
	// Outputs names the outputs that the action may give. A plan that uses any other is refused. See AnyOutput.
	// If an outside worker lists none, a plan may use any name.
	Outputs []string
	// PlanReasons are the action's reason codes that usually mean a mistake in the plan. For these, `muster why` suggests a
	// corrected plan.
	PlanReasons []string
	// Destroys is set for an action that destroys data. On a terminal, muster asks before it runs such an action.
	Destroys Destruction
	// Defaults holds the values of the keys that a plan leaves out. It must hold no map, slice or pointer.
	Defaults P
	// Barrier, if set, gives the default for a stage's key `barrier`. If a stage is a barrier, no target moves on until
	// every target has finished that stage.
	Barrier func(stage Stage, later []Stage) bool
}

// Destruction describes what an action destroys, for a question such as "release 3 machines?".
type Destruction struct {
	// Verb is "release" in that question, and Noun is "machine".
	Verb string `json:"verb"`
	Noun string `json:"noun"`
	// Unless, if set, names a parameter. The action destroys nothing when that parameter is true.
	Unless string `json:"unless,omitempty"`
}

// Stage is what Spec.Barrier sees of a plan's stage.
type Stage struct {
	Action, Via string
	With        Params
	// Targets yields each target that the stage acts on: its index in the plan, and its own parameters.
	Targets iter.Seq2[int, Params]
}

// Decode applies the parameters to the defaults, and validates the result.
func (s Spec[P]) Decode(params Params) (P, error) {
	data, err := json.Marshal(params)
	if err != nil {
		return s.Defaults, err
	}
	return decode(data, s.Defaults)
}

// Traits are the properties of an action that the coordinator needs. They are stored in a run's log, so the run can be
// rebuilt from its log without a Catalog.
type Traits struct {
	// Service is empty for event.wait, which the coordinator serves itself.
	Service     Service  `json:"service,omitzero"`
	Effect      Effect   `json:"effect"`
	NeedsParent bool     `json:"needs_parent,omitempty"`
	Inputs      []string `json:"inputs,omitempty"`
	PlanReasons []string `json:"plan_reasons,omitempty"`
}

// Action is a Spec without its type parameter, so that a list can hold different actions.
type Action struct {
	Name string
	Traits
	// Type is the parameter struct, and Defaults is a value of that type.
	Type       reflect.Type
	Defaults   any
	Timeout    time.Duration
	Outputs    []string
	ReadOnlyIf string
	TogetherIf string
	Destroys   Destruction
	Barrier    func(stage Stage, later []Stage) bool
	// Check validates parameters, and returns the default timeout for them.
	Check func(Params) (time.Duration, error)
	// Needs returns the values that each allow list must permit for these parameters. It is nil unless the parameter struct
	// has a method Needs.
	Needs func(Params) map[string][]string
	// MinDuration returns the least time in which a try can succeed. It is nil unless the parameter struct has that method.
	MinDuration func(Params) time.Duration
}

// Action converts the spec to an entry for Worker.Actions.
func (s Spec[P]) Action() Action {
	a := Action{
		Name: s.Name, Traits: Traits{s.Service, s.Effect, s.NeedsParent, s.Inputs, s.PlanReasons},
		Outputs: s.Outputs, ReadOnlyIf: s.ReadOnlyIf, TogetherIf: s.TogetherIf, Destroys: s.Destroys,
		Type: reflect.TypeFor[P](), Defaults: s.Defaults, Timeout: s.Timeout, Barrier: s.Barrier, Check: s.check,
	}
	if _, ok := any(new(P)).(needer); ok {
		a.Needs = func(params Params) map[string][]string {
			p, _ := s.Decode(params) // Check has already validated params
			return any(&p).(needer).Needs()
		}
	}
	if _, ok := any(new(P)).(lasting); ok {
		a.MinDuration = func(params Params) time.Duration {
			p, _ := s.Decode(params) // Check has already validated params
			return any(&p).(lasting).MinDuration()
		}
	}
	return a
}

type lasting interface{ MinDuration() time.Duration }

type needer interface{ Needs() map[string][]string }

func (s Spec[P]) check(params Params) (time.Duration, error) {
	p, err := s.Decode(params)
	if v, ok := any(&p).(interface{ ValidateReferences() error }); ok && err == nil {
		err = v.ValidateReferences()
	}
	if t, ok := any(&p).(interface{ Timeout() time.Duration }); ok && err == nil {
		return t.Timeout(), nil
	}
	return s.Timeout, err
}
