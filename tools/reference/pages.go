package main

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/app/help"
	"github.com/muster-fleet/muster/internal/natsserver/access"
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

// helpTexts returns the content of the help package's texts.json.
func helpTexts(catalog action.Catalog, specs specs) map[string]map[string]string {
	texts := map[string]map[string]string{}
	for _, a := range catalog.Actions() {
		c := specs[a.Service.Name]
		texts[a.Name] = map[string]string{"": c.spec(a.Name)}
		for _, key := range help.Describe(catalog, a, c.meaning).Keys {
			if key.Meaning != "" {
				texts[a.Name][key.Name] = key.Meaning
			}
		}
	}
	return texts
}

func subjectsPage(catalog action.Catalog, c *comments) []byte {
	p, messages := &page{comments: c}, messagesSchema(c).Definitions
	p.WriteString("# Subjects\n")
	p.say("%s [The bus](bus.md) says how they are used, and\n"+
		"[messages.schema.json](../../schemas/messages.schema.json) defines each message that is named here.", generated)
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
		p.table(section[2], "Meaning")
		for _, constant := range c.constants {
			if regexp.MustCompile("^" + section[0] + "[A-Z]").MatchString(constant.name) {
				p.row("`"+constant.value+"`", withFields(constant.comment, messages))
			}
		}
		if section[0] == "Noun" {
			p.ownNouns(catalog)
		}
	}
	p.rights(catalog)
	return p.Bytes()
}

// ownNouns writes a row for each worker whose noun is in its declaration, and not among the constants of pkg/api.
func (p *page) ownNouns(catalog action.Catalog) {
	for _, w := range catalog {
		isListed := func(c constant) bool { return strings.HasPrefix(c.name, "Noun") && c.value == w.Noun }
		if !slices.ContainsFunc(p.constants, isListed) {
			p.row(code(w.Noun), w.Name)
		}
	}
}

// rights writes a table of the users who may publish to each of muster's subjects. NATS's configuration is generated from
// the same data.
func (p *page) rights(catalog action.Catalog) {
	p.say("## Who may send what")
	p.say("A named user may send what its role may, and `admin` may send anything. NATS delivers a subject that changes a\n" +
		"run as `muster.by.ROLE.NAME.…`, and the coordinator may still refuse it: only an operator approves, and a `ci`\n" +
		"user steers only its own runs. [Security](../concepts/security.md) says what else each user may do.")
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
