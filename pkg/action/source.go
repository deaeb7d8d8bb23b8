package action

import (
	"encoding/json"
	"reflect"
)

// SourceSpec describes a source of targets, which a group names in place of a list: {NAME: QUERY}.
// The query Q is a string, or a struct like an action's parameters, with the same optional Validate.
type SourceSpec[Q any] struct {
	Name    string
	Service Service
}

// Decode reads a query and validates it.
func (s SourceSpec[Q]) Decode(query json.RawMessage) (Q, error) {
	var zero Q
	return decode(query, zero)
}

// Source is a SourceSpec with its query type erased, as plans see it.
type Source struct {
	Name    string
	Service Service
	Type    reflect.Type
	// Check validates a query.
	Check func(json.RawMessage) error
}

// Source returns the spec in the form that plans use.
func (s SourceSpec[Q]) Source() Source {
	return Source{s.Name, s.Service, reflect.TypeFor[Q](), func(query json.RawMessage) error {
		_, err := s.Decode(query)
		return err
	}}
}
