package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
)

const generated = "Generated from the code by `make reference`."

type page struct {
	*comments
	bytes.Buffer
}

func (p *page) say(format string, args ...any) { fmt.Fprintf(p, "\n"+format+"\n", args...) }

func (p *page) row(cells ...string) {
	for _, cell := range cells {
		p.WriteString("| " + strings.NewReplacer("|", `\|`, "<", "&lt;").Replace(cell) + " ")
	}
	p.WriteString("|\n")
}

func (p *page) table(headings ...string) {
	p.WriteString("\n")
	p.row(headings...)
	p.WriteString(strings.Repeat("|---", len(headings)) + "|\n")
}

var effects = map[action.Effect]string{
	action.Waits: "It only reads", action.Remedies: "It only reads, but a retry may write", action.Changes: "It writes",
}

func actionsPage(catalog action.Catalog, specs specs) []byte {
	p := &page{}
	p.WriteString("# Actions and sources\n")
	p.say("%s It lists the keys; the page of each backend says what happens.", generated)
	p.workers(catalog)
	for _, a := range catalog.Actions() {
		p.comments = specs[a.Service.Name]
		p.say("## %s", a.Name)
		p.say("%s", p.spec(a.Name))
		p.say("%s. Served by %s. Timeout: %s.%s", effects[a.Effect], cmp.Or(a.Service.Name, "the coordinator"),
			task.Span(a.Timeout), map[bool]string{true: " Each target needs a parent."}[a.NeedsParent])
		p.keys(reflect.ValueOf(a.Defaults))
	}
	for _, source := range catalog.Sources() {
		p.comments = specs[source.Service.Name]
		p.say("## The %s source", source.Name)
		p.say("%s", p.spec(source.Name))
		p.keys(reflect.Zero(source.Type))
	}
	return p.Bytes()
}

func (p *page) workers(catalog action.Catalog) {
	p.table("Worker", "Acts on", "Its events' noun", "Its settings")
	for _, w := range catalog {
		var keys []string
		for _, setting := range w.Settings {
			keys = append(keys, "`"+setting.Key+"`")
		}
		p.row(w.Name, w.Summary, "`"+w.Noun+"`", strings.Join(keys, ", "))
	}
}

// keys writes a table of a parameter struct's keys. It writes nothing if there are none.
func (p *page) keys(defaults reflect.Value) {
	if defaults.Kind() == reflect.Struct && len(keyed(defaults.Type())) > 0 {
		p.table("Key", "Takes", "Default", "Meaning")
		p.rows("", defaults, map[reflect.Type]string{})
	}
}

// rows writes a table row for each key of a struct. If a key holds another struct, the rows of that struct follow. listed
// records the key under which each struct was written, so that no struct is written twice.
func (p *page) rows(prefix string, defaults reflect.Value, listed map[reflect.Type]string) {
	for _, field := range keyed(defaults.Type()) {
		key, value, shown := prefix+keyOf(field), defaults.FieldByIndex(field.Index), ""
		takes, inner := kindOf(field.Type)
		// A default of type any only marks a missing key.
		if !value.IsZero() && inner == nil && value.Kind() != reflect.Interface {
			text, _ := json.Marshal(value.Interface())
			shown = "`" + strings.Trim(string(text), `"`) + "`"
		}
		if listed[inner] != "" {
			takes += ", as for `" + listed[inner] + "`"
		}
		p.row("`"+key+"`", takes, shown, p.field(defaults.Type(), field.Name))
		if inner != nil && listed[inner] == "" {
			listed[inner] = key
			if value.Type() != inner {
				value = reflect.Zero(inner)
			}
			p.rows(key+".", value, listed)
		}
	}
}

// kindOf describes a Go type for a plan's author, as in "list of text". If the type is or holds a struct, kindOf also
// returns that struct.
func kindOf(t reflect.Type) (takes string, inner reflect.Type) {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[action.Duration]() || t == reflect.TypeFor[action.Size]():
		return strings.ToLower(t.Name()), nil
	case isText(t) || kind == reflect.String:
		return "text", nil
	case kind == reflect.Interface:
		return "any", nil
	case t == reflect.TypeFor[json.RawMessage]():
		return "map", nil
	case kind == reflect.Bool:
		return "true or false", nil
	case kind == reflect.Struct:
		return "map", t
	case kind == reflect.Pointer:
		return kindOf(t.Elem())
	case kind == reflect.Slice:
		takes, inner = kindOf(t.Elem())
		return "list of " + takes, inner
	case kind == reflect.Map:
		if _, inner = kindOf(t.Elem()); inner != nil {
			return "maps by name", inner
		}
		return "map", nil
	}
	return "number", nil
}

func subjectsPage(catalog action.Catalog, c *comments) []byte {
	p := &page{comments: c}
	p.WriteString("# Subjects\n")
	p.say("%s [The bus](bus.md) says how they are used, and\n"+
		"[messages.schema.json](../schemas/messages.schema.json) defines each message that is named here.", generated)
	for _, section := range [][3]string{
		{"Subject", "Requests", "Subject"},
		{"Command", "Commands", "Subject"},
		{"Noun", "Whose events: `muster.event.NOUN.what.name`", "Noun"},
		{"What", "Which events: `muster.event.noun.WHAT.name`", "What"},
		{"Kind", "A run's log: `muster.run.id.KIND.stage.target`", "Kind"},
		{"Code", "Errors", "Code"},
		{"Reason", "Reasons that muster itself gives", "Reason"},
		{"(Stream|Bucket)", "Streams and buckets", "Name"},
	} {
		p.say("## %s", section[1])
		p.table(section[2], "")
		for _, constant := range c.constants {
			if regexp.MustCompile("^" + section[0] + "[A-Z]").MatchString(constant.name) {
				p.row("`"+constant.value+"`", constant.comment)
			}
		}
	}
	p.rights(catalog)
	return p.Bytes()
}

// rights writes a table of the users who may publish to each of muster's subjects. NATS's configuration is generated from
// the same data.
func (p *page) rights(catalog action.Catalog) {
	p.say("## Who may send what")
	p.say("`admin` may send anything. [Security](security.md) says what else each user may do.")
	p.table("Subject", "Users")
	senders := map[string][]string{}
	for _, u := range access.Users(catalog) {
		for _, subject := range u.Sends {
			senders[subject] = append(senders[subject], u.Name)
		}
	}
	for _, subject := range slices.Sorted(maps.Keys(senders)) {
		if strings.HasPrefix(subject, "muster.") {
			p.row("`"+subject+"`", strings.Join(senders[subject], ", "))
		}
	}
}
