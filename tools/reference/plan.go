package main

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/app/help"
	"github.com/muster-fleet/muster/pkg/action"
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
func nonNull(s schema) schema {
	s = maps.Clone(s)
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

// properties returns the schemas of keys by name, each with its description.
func properties(keys ...[]planKey) schema {
	byName := schema{}
	for _, key := range slices.Concat(keys...) {
		byName[key.name] = about(key.meaning, key.value)
	}
	return byName
}

// complete adds to the schema of a key whose values depend on the catalog.
func complete(properties schema, name string, value schema) {
	maps.Copy(properties[name].(schema), value)
}

func windows() schema {
	window := schema{"if": schema{"type": "object"}, "then": object(properties(windowKeys), "max"), "else": number}
	return nonNull(listOf(window))
}

func hours() schema {
	s := object(properties(hoursKeys), "zone")
	s["dependentRequired"] = schema{"from": []string{"until"}, "until": []string{"from"}}
	return s
}

func approval() schema {
	return schema{"if": schema{"type": "object"}, "then": object(properties(approvalKeys), "at"), "else": listOf(text)}
}

func innerStages() schema {
	return schema{"type": []string{"array", "null"}, "items": ref("innerStage")}
}

func planSchema(catalog action.Catalog, specs specs) schema {
	b := schemaBuilder{catalog: catalog, specs: specs, defs: schema{}}
	b.defs["stage"] = b.stage()
	b.defs["target"] = schema{"if": schema{"type": "object"}, "else": text, "then": object(properties(targetKeys), "name")}
	var sources []schema
	for _, keys := range b.sources() {
		sources = append(sources, object(properties(keys), keys[0].name))
	}
	group := schema{"if": schema{"type": "object"}, "then": schema{"anyOf": sources}, "else": listOf(ref("target"))}
	keys := properties(rootKeys)
	complete(keys, "targets", mapOf(group))
	root := object(keys, "stages")
	root["$schema"], root["title"], root["$defs"] = "https://json-schema.org/draft/2020-12/schema", "muster plan", b.defs
	return root
}

// sources returns the keys of each kind of source. The first key names the kind.
func (b schemaBuilder) sources() [][]planKey {
	sources := [][]planKey{append([]planKey{inventoryKey, optionalKey, groupKey}, hostKeys...), {manifestsKey, optionalKey}}
	for _, source := range b.catalog.Sources() {
		keys := []planKey{{source.Name, text, b.specs[source.Service.Name].spec(source.Name)}, optionalKey, sourceViaKey}
		if source.GivesHosts() {
			keys = append(keys, hostKeys...)
		} else {
			keys[0].value = b.forService(source.Service).describe(source.Type)
		}
		sources = append(sources, keys)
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
	b.defs["parameters"] = schema{"allOf": parameters}

	innerKeys := properties(commonKeys, actionKeys)
	complete(innerKeys, "action", schema{"anyOf": append(names, schema{"type": "string", "pattern": `\$\{\{`})})
	inner := object(innerKeys, "name", "action")
	inner["allOf"] = []schema{ref("parameters")}
	b.defs["innerStage"] = inner

	keys := properties(flowKeys, blockKeys)
	maps.Copy(keys, innerKeys)
	stage := object(keys, "name", "targets")
	// A key that is null counts as not given.
	null := schema{"type": "null"}
	block := schema{"stages": schema{"type": "array", "minItems": 1}}
	for _, key := range actionKeys {
		block[key.name] = null
	}
	stage["if"] = schema{"required": []string{"stages"}}
	stage["then"] = schema{"properties": block}
	stage["else"] = schema{"required": []string{"action"}, "properties": schema{"rollback": null, "always": null}}
	stage["allOf"] = []schema{ref("parameters")}
	return stage
}
