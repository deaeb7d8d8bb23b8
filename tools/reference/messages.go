package main

import (
	"maps"
	"reflect"

	"github.com/invopop/jsonschema"

	"github.com/muster-fleet/muster/pkg/api"
)

// bodies are the top-level messages. A test checks that every struct in package api can be reached from them.
var bodies = []any{
	api.StartRequest{}, api.Attachments{}, api.Started{}, api.RunRequest{}, api.WaitRequest{}, api.RetryRequest{},
	api.CancelRequest{}, api.Repaired{}, api.RunOptions{},
	api.ListRequest{}, api.RunList{}, api.TargetsRequest{}, api.TargetsPage{}, api.HostsRequest{}, api.HostsPage{},
	api.Why{}, api.Finding{}, api.Record{}, api.Event[any]{}, api.Fact{}, api.Outcome{}, api.Refusal{}, api.Signal{},
	api.ValueRequest{}, api.Value{}, api.ModelPlanRequest{}, api.ModelPlan{},
	api.NodeRequest{}, api.Node{}, api.Edit{}, api.ModelChange{},
	api.Classification{}, api.Classified{}, api.ClassificationSwitch{}, api.Text{}, api.Contact{},
}

// messagesSchema returns a schema that defines each message under its Go name. Every definition allows unknown fields,
// since later releases may add fields.
func messagesSchema(c *comments) *jsonschema.Schema {
	reflector := jsonschema.Reflector{
		Anonymous: true, AllowAdditionalProperties: true, Namer: bareName,
		LookupComment: func(t reflect.Type, field string) string {
			if field == "" {
				return c.byName[bareName(t)]
			}
			return c.field(t, field)
		},
	}
	all := &jsonschema.Schema{Version: jsonschema.Version, Title: "muster messages", Definitions: jsonschema.Definitions{}}
	for _, body := range bodies {
		maps.Copy(all.Definitions, reflector.Reflect(body).Definitions)
	}
	return all
}
