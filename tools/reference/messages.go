package main

import (
	"maps"
	"reflect"
	"regexp"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/muster-fleet/muster/pkg/api"
)

// bodies are the top-level messages. A test checks that every struct in package api can be reached from them.
var bodies = []any{
	api.StartRequest{}, api.Attachments{}, api.Started{}, api.RunRequest{}, api.WaitRequest{}, api.RetryRequest{},
	api.CancelRequest{}, api.Repaired{}, api.RunOptions{},
	api.SteerRequest{}, api.ApproveRequest{}, api.ShowRequest{}, api.Submitted{}, api.HistoryEntry{},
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

// withFields adds the fields of a request after its name, so that "RunRequest" becomes "RunRequest `{run}`".
func withFields(text string, messages jsonschema.Definitions) string {
	return regexp.MustCompile(`^\w+Request\b`).ReplaceAllStringFunc(text, func(name string) string {
		var keys []string
		for field := messages[name].Properties.Oldest(); field != nil; field = field.Next() {
			keys = append(keys, field.Key)
		}
		return name + " `{" + strings.Join(keys, ", ") + "}`"
	})
}
