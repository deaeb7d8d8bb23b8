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

// HostQuery is the query of a source of hosts that have variables. A plan writes such a source as {NAME: PATTERN}, with the
// inventory source's keys address_var, parent_var, label_vars and with_vars. The worker gives each host's Name, Vars and
// Groups, and muster makes the targets from those.
type HostQuery struct {
	Pattern string `json:"pattern"`
	// Variables names the variables that the plan uses.
	Variables []string `json:"variables"`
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

// GivesHosts tells whether the source's query is a HostQuery.
func (s Source) GivesHosts() bool { return s.Type == reflect.TypeFor[HostQuery]() }

// Source converts the spec to an entry for Worker.Sources.
func (s SourceSpec[Q]) Source() Source {
	return Source{s.Name, s.Service, reflect.TypeFor[Q](), s.StandIn, func(query json.RawMessage) error {
		_, err := s.Decode(query)
		return err
	}}
}
