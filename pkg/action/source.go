package action

import (
	"encoding/json"
	"reflect"

	"github.com/muster-fleet/muster/pkg/api"
)

// SourceSpec declares a source of targets. To use the source, a plan writes a group as {NAME: QUERY} instead of a list. The
// query Q is a string, or a struct like an action's parameters. It may have a method Validate() error.
type SourceSpec[Q any] struct {
	Name    string
	Service Service
	// StandIn, if set, makes up a target for a rehearsal (a simulated run), in which there is no backend to ask. It is given
	// the name of a made-up host. If StandIn is nil, that host is the target. Call name to get a short name that contains
	// suffix and is unique to this target.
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
	// Type is the Go type of the query.
	Type    reflect.Type
	StandIn func(host string, name func(suffix string) string) api.Found
	// Check validates a query.
	Check func(json.RawMessage) error
}

// Source converts the spec to an entry for Worker.Sources.
func (s SourceSpec[Q]) Source() Source {
	return Source{s.Name, s.Service, reflect.TypeFor[Q](), s.StandIn, func(query json.RawMessage) error {
		_, err := s.Decode(query)
		return err
	}}
}
