package main

import (
	"encoding"
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
)

// schema is a JSON Schema. The plan's schema is as lenient as the plan parser: a number may be quoted, a single value
// counts as a list, and most keys may be null. It does not check names and ranges; only the parser can.
type schema = map[string]any

func typed(types ...string) schema { return schema{"type": append(types, "null")} }

func ref(name string) schema { return schema{"$ref": "#/$defs/" + name} }

func about(description string, s schema) schema {
	s = maps.Clone(s)
	if description != "" {
		s["description"] = description
	}
	return s
}

func object(properties schema, required ...string) schema {
	s := schema{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": false}
	if len(required) > 0 {
		s["required"] = required
	}
	return s
}

// filled describes a key that may not be null, such as a limit.
func filled(description string, s schema) schema {
	s = about(description, s)
	s["not"] = schema{"type": "null"}
	return s
}

func mapOf(value any) schema {
	return schema{"type": []string{"object", "null"}, "additionalProperties": value}
}

func listOf(item schema) schema {
	return schema{"if": schema{"type": "array"}, "then": schema{"items": item}, "else": item}
}

var (
	text   = typed("string", "number", "boolean")
	flag   = typed("boolean", "string")
	number = typed("number", "string")
)

// planner describes Go types, and collects the definitions of structs.
type planner struct {
	catalog action.Catalog
	specs   specs
	defs    schema
	// service is the one whose types are being described.
	service string
}

func (p planner) of(service action.Service) planner {
	p.service = service.Name
	return p
}

func isText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func (p planner) describe(t reflect.Type) schema {
	switch kind := t.Kind(); {
	case isText(t) || kind == reflect.String:
		return text
	case kind == reflect.Interface || t == reflect.TypeFor[json.RawMessage]():
		return schema{}
	case kind == reflect.Pointer:
		return p.describe(t.Elem())
	case kind == reflect.Bool:
		return flag
	case kind == reflect.Slice:
		return listOf(p.describe(t.Elem()))
	case kind == reflect.Map:
		return mapOf(p.describe(t.Elem()))
	case kind == reflect.Struct:
		properties := schema{}
		for _, field := range keyed(t) {
			properties[keyOf(field)] = about(p.specs[p.service].field(t, field.Name), p.describe(field.Type))
		}
		name := strings.Trim(p.service+"."+t.Name(), ".")
		p.defs[name] = object(properties)
		return ref(name)
	}
	return number
}

func planSchema(catalog action.Catalog, specs specs) schema {
	p := planner{catalog: catalog, specs: specs, defs: schema{}}
	p.defs["stage"] = p.stage()
	p.defs["target"] = schema{"if": schema{"type": "object"}, "else": text, "then": object(schema{
		"name":    about("A name, or a range such as cmp[01:40].", text),
		"address": about("An IP address or a host name, with no port.", text),
		"parent":  about("The hypervisor that it stands on.", text),
		"labels":  about("For limits and concurrency to group by.", mapOf(text)),
		"with":    about("Its own parameters, by stage name.", mapOf(typed("object"))),
	}, "name")}
	group := schema{"if": schema{"type": "object"}, "then": schema{"anyOf": p.sources()}, "else": listOf(ref("target"))}
	root := object(schema{
		"name":                text,
		"max_fail_percentage": filled("For each stage that sets none. Unset means 100.", number),
		"max_lost_percentage": filled("Of all targets, over the whole run.", number),
		"targets":             about("Groups by name: each a list of targets, or a source.", mapOf(group)),
		"stages":              schema{"type": "array", "minItems": 1, "items": ref("stage")},
	}, "stages")
	root["$schema"], root["title"], root["$defs"] = "https://json-schema.org/draft/2020-12/schema", "muster plan", p.defs
	return root
}

func (p planner) sources() []schema {
	optional := about("Whether it may give no targets.", flag)
	sources := []schema{object(schema{
		plan.SourceInventory: about("The path of an Ansible inventory, from the plan's directory.", text),
		"group":              about("A group or a pattern. The default is all.", text),
		"address_var":        about("The variable with a host's address. The default is as in Ansible.", text),
		"parent_var":         about("The variable with a host's parent.", text),
		"label_vars":         about("The variables that become labels.", listOf(text)),
		"with_vars":          about("A host's own parameters by stage name; $name is a variable.", mapOf(typed("object"))),
		"optional":           optional,
	}, plan.SourceInventory), object(schema{
		plan.SourceManifests: about("The path of Kubernetes manifests, from the plan's directory.", text), "optional": optional,
	}, plan.SourceManifests)}
	for _, source := range p.catalog.Sources() {
		query := about(p.specs[source.Service.Name].spec(source.Name), p.of(source.Service).describe(source.Type))
		sources = append(sources, object(schema{source.Name: query, "optional": optional, "via": text}, source.Name))
	}
	return sources
}

func (p planner) stage() schema {
	var names, parameters []schema
	for _, a := range p.catalog.Actions() {
		names = append(names, about(p.specs[a.Service.Name].spec(a.Name), schema{"const": a.Name}))
		parameters = append(parameters, schema{
			"if":   schema{"properties": schema{"action": schema{"const": a.Name}}, "required": []string{"action"}},
			"then": schema{"properties": schema{"with": p.of(a.Service).describe(a.Type)}},
		})
	}
	limit := object(schema{
		"per":                 filled("Applies it to each value of this label, or to each parent.", text),
		"where":               filled("Applies it only to the targets with these labels.", mapOf(text)),
		"count":               filled("parent counts the parents that have a failed target.", text),
		"max_fail_percentage": filled("", number), "max_failures": filled("", number), "min_succeeded": filled("", number),
	})
	perGroup := object(schema{"per": filled("", text), "max": filled("", number)}, "max")
	window := schema{"if": schema{"type": "object"}, "then": perGroup, "else": number}
	stage := object(schema{
		"name":                text,
		"action":              schema{"anyOf": names},
		"targets":             about("A group, or a list of groups.", listOf(text)),
		"with":                about("The action's parameters.", typed("object")),
		"after":               about("The stages that it follows: by default the one before; [] is none.", listOf(text)),
		"timeout":             about("For one target, all its tries together: 15m, or seconds.", number),
		"retries":             about("Tries after the first.", number),
		"retry_delay":         about("The pause between tries.", number),
		"try_timeout":         about("A limit on each try.", number),
		"max_fail_percentage": filled("From 0 to 100. The default is the plan's, else 100.", number),
		"limits":              filled("More limits, all of which must hold.", listOf(limit)),
		"barrier":             filled("Nobody goes on until every target has finished this stage.", flag),
		"serial":              filled("Batches: a count, a percentage, or a list of them.", listOf(number)),
		"concurrency":         filled("A sliding window: a count, or {per, max}.", listOf(window)),
		"ignore":              about("Names, patterns or groups left out of this stage and its counts.", listOf(text)),
		"ignore_errors":       about("The stage has no limits, and a failure in it loses nobody.", flag),
		"via":                 about("Which configured backend, where there are several.", text),
	}, "name", "action", "targets")
	stage["allOf"] = parameters
	return stage
}
