package main

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	"github.com/muster-fleet/muster/internal/app/help"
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
	s := orValue(schema{"properties": properties, "additionalProperties": false})
	if len(required) > 0 {
		s["required"] = required
	}
	return s
}

// nonNull describes a key that may not be null, such as a limit.
func nonNull(description string, s schema) schema {
	s = about(description, s)
	s["not"] = schema{"type": "null"}
	return s
}

func mapOf(value any) schema {
	return orValue(schema{"additionalProperties": value})
}

// orValue makes s the schema of a map, in whose place a plan may write one ${{ }}.
func orValue(s schema) schema {
	s["type"], s["pattern"] = []string{"object", "null", "string"}, `^\$\{\{[^{}]+\}\}$`
	return s
}

func listOf(item schema) schema {
	return schema{"if": schema{"type": "array"}, "then": schema{"items": item}, "else": item}
}

var (
	text   = typed("string", "number", "boolean")
	flag   = typed("boolean", "string")
	number = typed("number", "string")
)

// schemaBuilder converts Go types to schemas, and collects the definitions of structs in defs.
type schemaBuilder struct {
	catalog action.Catalog
	specs   specs
	defs    schema
	// service names the worker whose types are being converted.
	service string
}

func (b schemaBuilder) forService(service action.Service) schemaBuilder {
	b.service = service.Name
	return b
}

func (b schemaBuilder) describe(t reflect.Type) schema {
	switch kind := t.Kind(); {
	case help.IsText(t) || kind == reflect.String:
		return text
	case kind == reflect.Interface || t == reflect.TypeFor[json.RawMessage]():
		return schema{}
	case kind == reflect.Pointer:
		return b.describe(t.Elem())
	case kind == reflect.Bool:
		return flag
	case kind == reflect.Slice:
		return listOf(b.describe(t.Elem()))
	case kind == reflect.Map:
		return mapOf(b.describe(t.Elem()))
	case kind == reflect.Struct:
		properties := schema{}
		for _, field := range help.Keyed(t) {
			properties[help.KeyOf(field)] = about(b.specs[b.service].field(t, field.Name), b.describe(field.Type))
		}
		name := strings.Trim(b.service+"."+t.Name(), ".")
		b.defs[name] = object(properties)
		return ref(name)
	}
	return number
}

func planSchema(catalog action.Catalog, specs specs) schema {
	b := schemaBuilder{catalog: catalog, specs: specs, defs: schema{}}
	b.defs["stage"] = b.stage()
	b.defs["target"] = schema{"if": schema{"type": "object"}, "else": text, "then": object(schema{
		"name":    about("A name, or a range such as cmp[01:40].", text),
		"address": about("An IP address or a host name, with no port.", text),
		"parent":  about("The hypervisor that the target runs on.", text),
		"labels":  about("Labels by which limits, concurrency and max_unavailable can group targets.", mapOf(text)),
		"with":    about("The target's own parameters, by stage name.", mapOf(typed("object"))),
	}, "name")}
	group := schema{"if": schema{"type": "object"}, "then": schema{"anyOf": b.sources()}, "else": listOf(ref("target"))}
	root := object(schema{
		"name": text,
		"vars": about("The variables' defaults, by name. A variable without a value must be given one.",
			typed("object")),
		"other_stages":        about("Stages of other plans, for which the targets have parameters too.", listOf(text)),
		"max_fail_percentage": nonNull("The default for every stage. If unset, it is 100.", number),
		"max_lost_percentage": nonNull("The percentage of all targets that the whole run may lose.", number),
		"targets":             about("Groups by name. Each group is a list of targets, or a source.", mapOf(group)),
		"stages":              schema{"type": "array", "minItems": 1, "items": ref("stage")},
	}, "stages")
	root["$schema"], root["title"], root["$defs"] = "https://json-schema.org/draft/2020-12/schema", "muster plan", b.defs
	return root
}

func (b schemaBuilder) sources() []schema {
	optional := about("If true, the source may give no targets.", flag)
	withHostKeys := func(keys schema) schema {
		keys["address_var"] = about("The variable with a host's address. The default is as in Ansible.", text)
		keys["parent_var"] = about("The variable with a host's parent.", text)
		keys["label_vars"] = about("The variables that become labels.", listOf(text))
		keys["with_vars"] = about("A host's own parameters by stage name; $name is a variable.", mapOf(typed("object")))
		return keys
	}
	sources := []schema{object(withHostKeys(schema{
		plan.SourceInventory: about("The path of an Ansible inventory, relative to the plan.", text),
		"group":              about("A group or a pattern. The default is all.", text),
		"optional":           optional,
	}), plan.SourceInventory), object(schema{
		plan.SourceManifests: about("The path of Kubernetes manifests, relative to the plan.", text), "optional": optional,
	}, plan.SourceManifests)}
	for _, source := range b.catalog.Sources() {
		keys, meaning := schema{"optional": optional, "via": text}, b.specs[source.Service.Name].spec(source.Name)
		if source.GivesHosts() {
			withHostKeys(keys)[source.Name] = about(meaning, text)
		} else {
			keys[source.Name] = about(meaning, b.forService(source.Service).describe(source.Type))
		}
		sources = append(sources, object(keys, source.Name))
	}
	return sources
}

func (b schemaBuilder) stage() schema {
	var names, parameters []schema
	for _, a := range b.catalog.Actions() {
		names = append(names, about(b.specs[a.Service.Name].spec(a.Name), schema{"const": a.Name}))
		parameters = append(parameters, schema{
			"if":   schema{"properties": schema{"action": schema{"const": a.Name}}, "required": []string{"action"}},
			"then": schema{"properties": schema{"with": b.forService(a.Service).describe(a.Type)}},
		})
	}
	limit := object(schema{
		"per":                 nonNull("Applies the limit to each value of this label, or to each parent.", text),
		"where":               nonNull("Applies the limit only to the targets with these labels.", mapOf(text)),
		"count":               nonNull("Set to parent to count the parents that have a failed target.", text),
		"max_fail_percentage": schema{"anyOf": []schema{nonNull("", number), object(schema{"label": text}, "label")}},
		"max_failures":        nonNull("", number),
		"min_succeeded":       nonNull("", number),
	})
	perGroup := object(schema{"per": nonNull("", text), "max": nonNull("", number)}, "max")
	window := schema{"if": schema{"type": "object"}, "then": perGroup, "else": number}
	hours := object(schema{
		"days":  nonNull("The days on which the span begins, such as [sat, sun]. The default is every day.", listOf(text)),
		"from":  nonNull(`A time of day, such as "22:00".`, text),
		"until": nonNull("A time of day. If it is before from, it is on the next day.", text),
		"zone":  nonNull("A time zone, such as Europe/Berlin.", text),
	}, "zone")
	hours["dependentRequired"] = schema{"from": []string{"until"}, "until": []string{"from"}}
	approval := schema{"if": schema{"type": "object"}, "else": listOf(text), "then": object(schema{
		"at":             nonNull("start, batches, or a list of both.", listOf(text)),
		"timeout":        nonNull("The run stops if a request stays open for this long.", number),
		"not_by_starter": nonNull("Whoever started the run, or a run that it retries, may not approve.", flag),
	}, "at")}
	actionKeys := schema{
		"name":          text,
		"when":          about("Only the targets for which this is true take part.", flag),
		"unless":        about("Only the targets for which this is false take part.", flag),
		"action":        schema{"anyOf": append(names, schema{"type": "string", "pattern": `\$\{\{`})},
		"with":          about("The action's parameters.", typed("object")),
		"timeout":       about("The time for all of one target's tries: 15m, or a number of seconds.", number),
		"retries":       about("How many more tries a target gets after the first.", number),
		"retry_delay":   about("The pause between tries.", number),
		"try_timeout":   about("The timeout for a single try.", number),
		"ignore_errors": about("The stage has no limits, and a target that fails in it is not lost.", flag),
		"no_log":        about("Keep none of the stage's output text.", flag),
		"via":           about("The backend to use, if several are configured.", text),
	}
	innerStages := schema{"type": []string{"array", "null"}, "items": ref("innerStage")}
	keys := schema{
		"targets":             about("A group, or a list of groups.", listOf(text)),
		"after":               about("Stages to wait for. The default is the previous stage; [] means none.", listOf(text)),
		"max_fail_percentage": nonNull("From 0 to 100. The default is the plan's, else 100.", number),
		"limits":              nonNull("More limits, all of which must hold.", listOf(limit)),
		"barrier":             nonNull("No target moves on until every target has finished this stage.", flag),
		"serial":              nonNull("Batches: a count, a percentage, or a list of them.", listOf(number)),
		"soak":                nonNull("The pause between one batch and the next.", number),
		"concurrency":         nonNull("A sliding window: a count, a percentage, or {per, max}.", listOf(window)),
		"max_unavailable":     nonNull("Like concurrency, but a target that has failed keeps its slot.", listOf(window)),
		"only_during":         nonNull("The times at which a target may start.", listOf(hours)),
		"approval":            nonNull("Wait for a person: start, batches, or {at, timeout, not_by_starter}.", approval),
		"ignore":              about("Names, patterns or groups left out of this stage and its counts.", listOf(text)),
		"stages":              about("Makes this a block: each target goes through these stages by itself.", innerStages),
		"rollback":            about("A block's stages for a target that has failed.", innerStages),
		"always":              about("A block's last stages, for every target that entered it.", innerStages),
	}
	maps.Copy(keys, actionKeys)
	b.defs["parameters"] = schema{"allOf": parameters}
	inner := object(actionKeys, "name", "action")
	inner["allOf"] = []schema{ref("parameters")}
	b.defs["innerStage"] = inner

	stage := object(keys, "name", "targets")
	// A key that is null counts as not given.
	null := schema{"type": "null"}
	block := schema{"stages": schema{"type": "array", "minItems": 1}}
	for key := range actionKeys {
		if key != "name" && key != "when" && key != "unless" {
			block[key] = null
		}
	}
	stage["if"] = schema{"required": []string{"stages"}}
	stage["then"] = schema{"properties": block}
	stage["else"] = schema{"required": []string{"action"}, "properties": schema{"rollback": null, "always": null}}
	stage["allOf"] = []schema{ref("parameters")}
	return stage
}
