package main

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/app/help"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
)

const actionsDir = "docs/reference/actions"

// guides links to the hand-written page about each worker's backend.
var guides = map[string]string{
	"maas-watcher":    "[MAAS](../maas.md)",
	"kvm-provisioner": "[libvirt](../libvirt.md)",
	"salt-bridge":     "[Salt](../salt.md)",
	"reclass":         "[Model edits](../model-edits.md)",
	"kube-watcher":    "[Kubernetes](../kubernetes.md)",
	"port-prober":     "[Health checks](../health.md)",
	"ssh-runner":      "[SSH](../ssh.md)",
	"ansible-bridge":  "[Ansible](../ansible.md)",
}

// actionPages returns a page for each worker, and their index, by path.
func actionPages(catalog action.Catalog, specs specs) map[string][]byte {
	pages := map[string][]byte{actionsDir + ".md": actionsIndex(catalog, specs)}
	for _, w := range catalog {
		pages[actionsDir+"/"+w.Name+".md"] = workerPage(catalog, w, specs[w.Name])
	}
	return pages
}

func actionsIndex(catalog action.Catalog, specs specs) []byte {
	p := &page{}
	p.WriteString("# Actions and sources\n")
	p.say("%s", generated)
	p.say("An action is what a stage does to each target, and a source supplies a plan's targets. Each belongs to a\n" +
		"worker, whose page has its keys, outputs, reasons and settings. `muster actions NAME` also prints the keys.")
	p.table("Worker", "Acts on", "Its events' noun")
	for _, w := range catalog {
		p.row(fmt.Sprintf("[%[1]s](actions/%[1]s.md)", w.Name), w.Summary, code(w.Noun))
	}
	entry := func(service, name, heading string) {
		path := ""
		if service != "" {
			path = "actions/" + service + ".md"
		}
		summary, _, _ := strings.Cut(specs[service].spec(name), ". ")
		p.row(fmt.Sprintf("[`%s`](%s#%s)", name, path, anchor(heading)), strings.TrimSuffix(summary, "."))
	}
	p.say("## Actions")
	p.table("Action", "What it does")
	for _, a := range catalog.Actions() {
		entry(a.Service.Name, a.Name, a.Name)
	}
	p.say("## Sources")
	p.table("Source", "What it does")
	for _, source := range catalog.Sources() {
		entry(source.Service.Name, source.Name, sourceHeading(source))
	}
	p.comments = specs[""]
	p.action(catalog, action.EventWait.Action())
	return p.Bytes()
}

func workerPage(catalog action.Catalog, w action.Worker, c *comments) []byte {
	p := &page{comments: c}
	fmt.Fprintf(p, "# %s: actions for %s\n", w.Name, w.Summary)
	p.say("%s [The index](../actions.md) lists the other workers.", generated)
	if guide := guides[w.Name]; guide != "" {
		p.say("Read the page %s first. It explains the setup, the hazards and the limits.", guide)
	}
	var outputs []string
	for _, a := range w.Actions {
		p.action(catalog, a)
		outputs = append(outputs, a.Outputs...)
	}
	for _, source := range w.Sources {
		p.say("## %s", sourceHeading(source))
		p.describe(source.Name)
		if !source.GivesHosts() {
			p.keys(help.Keys(reflect.Zero(source.Type), p.meaning))
		}
	}
	p.constantTable("Outputs", "Output", func(c constant) bool { return !c.isReason() && slices.Contains(outputs, c.value) })
	if p.constantTable("Reasons", "Reason", constant.isReason) {
		p.say("[The reasons that muster itself gives](../subjects.md#reasons-that-muster-itself-gives) can occur too.")
	}
	if text := c.sections["Reasons"]; text != "" {
		p.say("%s", text)
	}
	if text := c.sections["Events"]; text != "" {
		p.say("## Events\n\n%s", text)
	}
	p.workerSettings(w)
	return p.Bytes()
}

var accessWords = map[action.Effect]string{
	action.Waits: "only reads", action.Remedies: "only reads, but a retry may write", action.Changes: "writes",
}

func (p *page) action(catalog action.Catalog, a action.Action) {
	p.say("## %s", a.Name)
	p.describe(a.Name)
	facts := fmt.Sprintf("This action %s. Its default timeout is %s.", accessWords[a.Effect], task.Span(a.Timeout))
	if a.NeedsParent {
		facts += " Each target needs a `parent`."
	}
	var outputs []string
	for _, name := range a.Outputs {
		outputs = append(outputs, strings.Replace(code(name), code(action.AnyOutput), "any name", 1))
	}
	if len(outputs) > 0 {
		facts += " Outputs: " + strings.Join(outputs, ", ") + "."
	}
	p.say("%s", facts)
	p.keys(help.Describe(catalog, a, p.meaning).Keys)
}

// describe writes the whole comment on an action or a source.
func (p *page) describe(name string) {
	p.say("%s", strings.ReplaceAll(p.spec(name), "<", "&lt;"))
	if text := p.details[name]; text != "" {
		p.say("%s", text)
	}
}

// keys writes a table of keys, if there are any. If a key's comment says "Only its …", the keys within it are left out.
func (p *page) keys(keys []help.Key) {
	if len(keys) > 0 {
		p.table("Key", "Takes", "Meaning")
	}
	restricted := ""
	for _, key := range keys {
		if restricted != "" && strings.HasPrefix(key.Name, restricted+".") {
			continue
		}
		if strings.Contains(key.Meaning, "Only its ") {
			restricted = key.Name
		}
		meaning := withoutSubject(key.Meaning)
		if key.Default != "" {
			meaning += " The default is " + code(key.Default) + "."
		}
		p.row(code(key.Name), key.Takes, meaning)
	}
}

// constantTable writes a section on the constants that match, and tells whether there are any.
func (p *page) constantTable(heading, column string, matches func(constant) bool) bool {
	found := slices.DeleteFunc(slices.Clone(p.constants), func(c constant) bool { return !matches(c) })
	if len(found) == 0 {
		return false
	}
	slices.SortFunc(found, func(a, b constant) int { return strings.Compare(a.value, b.value) })
	p.say("## %s", heading)
	p.table(column, "Meaning")
	for _, c := range found {
		text := regexp.MustCompile(`^(means that|holds|is) `).ReplaceAllString(c.comment, "")
		p.row(code(c.value), capitalized(strings.TrimSuffix(text, "."))+".")
	}
	return true
}

func (c constant) isReason() bool { return strings.HasPrefix(c.name, "Reason") }

func (p *page) workerSettings(w action.Worker) {
	p.say("## Settings")
	p.table("In `muster.yaml`", "Variable", "Meaning")
	for _, s := range w.Settings {
		variables := code("MUSTER_" + strings.ToUpper(strings.ReplaceAll(s.Key, ".", "_")))
		if s.Env != "" {
			variables += " or " + code(s.Env)
		}
		meaning := withoutSubject(p.setting(s.Key))
		if s.Required {
			meaning = "**Required.** " + meaning
		}
		if s.Secret {
			meaning += " To keep this secret in a file, set " + code(s.Key+"_file") + " instead."
		}
		p.row(code(s.Key), variables, meaning)
	}
}

// subject matches the start of a comment that reads well without the name, as in "`cpu` is the" or "`erase` erases".
var subject = regexp.MustCompile("^`[\\w.]+` (?:(?:is|are) ((?:the|an?|another|how) )|([a-z]{3,}s ))")

// withoutSubject drops the name that a comment starts with, since a table has that name in its first column.
func withoutSubject(text string) string { return capitalized(subject.ReplaceAllString(text, "$1$2")) }

func capitalized(text string) string {
	return strings.ToUpper(text[:min(len(text), 1)]) + text[min(len(text), 1):]
}

func code(text string) string { return "`" + text + "`" }

func sourceHeading(source action.Source) string { return "The " + source.Name + " source" }

func anchor(heading string) string {
	return strings.NewReplacer(".", "", " ", "-").Replace(strings.ToLower(heading))
}
