// Package action declares what a stage can do: each action's parameters, defaults and validation.
// The code that acts lives in the service that the action names.
//
// A parameter struct's json tags are its keys in a plan. A field of type any, or a map or list of any, may hold
// references to secrets; see Reference. A field with the tag reference:"only" may hold nothing else.
// A field with the tag distinct:"true" may not have the same value for two targets of a stage.
package action

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
)

// Service is a worker, and the noun under which it alone publishes events.
type Service struct {
	Name string
	Noun string
}

// Effect says whether an action writes to its backend. Work that may write holds its target's lock.
type Effect int

// Effects.
const (
	Waits    Effect = iota // it only looks
	Remedies               // it only looks, but a retry first tries to mend what went wrong
	Changes                // it writes
)

// Spec describes an action whose parameters are a P.
//
// If *P has a method Validate() error, it runs on every target's merged parameters. If it has a method
// Timeout() time.Duration, that replaces Timeout. A method ValidateReferences() error runs only when a plan is read,
// while the references to secrets are still in place.
type Spec[P any] struct {
	Name    string
	Service Service
	Effect  Effect
	Timeout time.Duration // for a stage that sets none
	// NeedsParent refuses a target that has no parent.
	NeedsParent bool
	// Defaults is what the plan's keys are laid over. It must hold no map, slice or pointer.
	Defaults P
}

// Params are an action's parameters as JSON, by key. A target's own keys replace the stage's.
type Params map[string]json.RawMessage

// Decode lays the parameters over the defaults and validates the result.
func (s Spec[P]) Decode(params Params) (P, error) {
	data, err := json.Marshal(params)
	if err != nil {
		return s.Defaults, err
	}
	return decode(data, s.Defaults)
}

func decode[P any](data []byte, p P) (P, error) {
	if err := json.Unmarshal(data, &p); err != nil {
		return p, err
	}
	if v, ok := any(&p).(interface{ Validate() error }); ok {
		return p, v.Validate()
	}
	return p, nil
}

// Action is a Spec with its parameter type erased, as plans see it.
type Action struct {
	Name        string
	Service     Service
	Effect      Effect
	NeedsParent bool
	// Type is the parameter struct, and Defaults the spec's value of it.
	Type     reflect.Type
	Defaults any
	// Timeout is the spec's.
	Timeout time.Duration
	// Check validates parameters, and returns the default timeout that goes with them.
	Check func(Params) (time.Duration, error)
}

// Action returns the spec in the form that plans use.
func (s Spec[P]) Action() Action {
	check := func(params Params) (time.Duration, error) {
		p, err := s.Decode(params)
		if v, ok := any(&p).(interface{ ValidateReferences() error }); ok && err == nil {
			err = v.ValidateReferences()
		}
		if t, ok := any(&p).(interface{ Timeout() time.Duration }); ok && err == nil {
			return t.Timeout(), nil
		}
		return s.Timeout, err
	}
	return Action{s.Name, s.Service, s.Effect, s.NeedsParent, reflect.TypeFor[P](), s.Defaults, s.Timeout, check}
}

// holdsReference tells whether a decoded JSON value is a Reference, or has one at any depth.
func holdsReference(v any) bool {
	switch v := v.(type) {
	case map[string]any:
		_, is := AsReference(v)
		return is || slices.ContainsFunc(slices.Collect(maps.Values(v)), holdsReference)
	case []any:
		return slices.ContainsFunc(v, holdsReference)
	}
	return false
}

// KeyError is a validation error about one top-level key, which lets a plan's error point at its line.
type KeyError struct {
	Key     string
	Message string
}

func (e *KeyError) Error() string { return e.Key + ": " + e.Message }

func badKey(key, format string, args ...any) error {
	return &KeyError{Key: key, Message: fmt.Sprintf(format, args...)}
}
