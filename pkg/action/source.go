package action

import (
	"encoding/json"
	"reflect"

	"github.com/muster-fleet/muster/pkg/api"
)

// SourceSpec declares a source of targets. A plan's group names it in place of a list, as {NAME: QUERY}.
// The query Q is a string, or a struct like an action's parameters. It may have a method Validate() error.
type SourceSpec[Q any] struct {
	Name    string
	Service Service
	// StandIn, if set, makes up one target for a rehearsal. By default that target is the made-up host itself.
	// name returns a short name that is unique to this target, and has the suffix in it.
	StandIn func(host string, name func(suffix string) string) api.Found
}

// Decode reads a query and validates it.
func (s SourceSpec[Q]) Decode(query json.RawMessage) (Q, error) {
	var zero Q
	return decode(query, zero)
}

// Source is a SourceSpec without its type parameter, so that a list can hold different sources.
type Source struct {
	Name    string
	Service Service
	// Type is the query's.
	Type    reflect.Type
	StandIn func(host string, name func(suffix string) string) api.Found
	// Check validates a query.
	Check func(json.RawMessage) error
}

// Source returns the spec as a Worker lists it.
func (s SourceSpec[Q]) Source() Source {
	return Source{s.Name, s.Service, reflect.TypeFor[Q](), s.StandIn, func(query json.RawMessage) error {
		_, err := s.Decode(query)
		return err
	}}
}
