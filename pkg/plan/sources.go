package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// The sources that read files. Workers declare all other sources; see action.Catalog.
const (
	SourceInventory = "inventory" // its query is an InventoryQuery
	SourceManifests = "manifests" // its query is a path
)

// Source describes a group whose targets are not listed in the plan, but come from a file or from a worker.
type Source struct {
	Group    string          `json:"group"`
	Kind     string          `json:"kind"`
	Query    json.RawMessage `json:"query"`
	Via      string          `json:"via,omitempty"`
	Optional bool            `json:"optional,omitempty"`
	// Service is the worker that gives the targets. It is empty for a source that reads files.
	Service string `json:"-"`
	Line    int    `json:"-"`
	// Hosts is set if the worker gives hosts and their variables. It says how those become targets.
	Hosts *InventoryQuery `json:"hosts,omitempty"`
}

// question identifies what a source asks, whatever its group is called.
func (s Source) question() string { return s.Kind + " " + s.Via + " " + string(s.Query) }

// InventoryQuery picks hosts of an Ansible inventory, and says which of their variables to use.
type InventoryQuery struct {
	Path string `json:"inventory"`
	// Group is a group or a pattern. The default is all.
	Group string `json:"group"`
	// AddressVar may be empty. The address is then the one that Ansible connects to: ansible_ssh_host, else ansible_host.
	AddressVar string   `json:"address_var"`
	ParentVar  string   `json:"parent_var"`
	LabelVars  []string `json:"label_vars"`
	// WithVars holds templates for each host's own parameters, by stage and key. $name or ${name} is a host variable.
	WithVars map[string]map[string]any `json:"with_vars"`
}

// File is a file that a plan refers to with {file: PATH}.
type File struct {
	Path string
	Line int
}

// readSource reads a group that is written as a map, and returns its targets if they are known yet.
func (p *parser) readSource(group string, n *yaml.Node) (members []int) {
	p.sources++
	if p.sources > maxSources {
		p.giveUp(n, "a plan may have at most %d sources", maxSources)
	}
	before := p.failures
	source := p.source(group, n)
	if p.failures == before {
		p.attachSource(source)
	}
	found, answered := p.inputs.Attached.Groups[group]
	switch {
	case p.failures > before:
	case !answered:
		p.plan.Unanswered = append(p.plan.Unanswered, source)
	case len(found) == 0 && !source.Optional:
		p.fail(n, "the %s source gives group %s no targets; if it may be empty, add optional: true", source.Kind, group)
	default:
		put(&p.plan.answers, source.question(), found)
	}
	if source.Hosts != nil && p.failures == before {
		found = p.targetsOf(found, source, n)
	}
	defer func() { p.about = "" }()
	for _, target := range found {
		if p.failures > before {
			return nil
		}
		p.about = fmt.Sprintf("%.80s, from the %s source: ", target.Name, source.Kind)
		members = append(members, p.readFound(target, source, n)...)
	}
	return members
}

// attachSource attaches the targets of a source that has none yet, if they can be had without asking a worker.
func (p *parser) attachSource(source Source) {
	_, attached := p.inputs.Attached.Groups[source.Group]
	switch found, known := p.inputs.Answers[source.question()]; {
	case attached:
	case source.Service == "" && p.inputs.AttachSource != nil:
		if err := p.inputs.AttachSource(source, p.plan.Stages); err != nil {
			p.giveUpAt(source.Line, fmt.Sprintf("group %s: %v", source.Group, err))
		}
	case known:
		put(&p.inputs.Attached.Groups, source.Group, found)
	}
}

// giveUpAt stops parsing with an error about a file that the plan refers to. Unlike fail, it does not shorten the message,
// which may have several lines.
func (p *parser) giveUpAt(line int, message string) {
	p.errs = append(p.errs, &Error{File: p.file, Line: line, Message: message})
	p.failures++
	panic(givingUp{})
}

func (p *parser) readFound(target api.Found, source Source, n *yaml.Node) []int {
	if err := api.CheckName(target.Name); err != nil { // readEntry would expand brackets in it as a range
		p.fail(n, "a target's name: %v", err)
		return nil
	}
	var foundAt string
	if source.Service != "" && source.Hosts == nil {
		foundAt, target.Address = target.Address, ""
	}
	entry := nodeOf(p.entryOf(target), n.Line)
	p.charge(entry, 1, 0)
	members := p.readEntry(entry)
	if len(members) != 1 {
		return members
	}
	into := &p.plan.Targets[members[0]]
	if isAddress(foundAt) {
		into.FoundAt = foundAt
	}
	switch login := target.Login; {
	case len(login.User) > maxUser || login.Port < 0 || login.Port > math.MaxUint16:
		p.fail(n, "its SSH user may have at most %d bytes, and its SSH port must be from 1 to 65535", maxUser)
	case login != api.Login{} && into.Login != api.Login{} && login != into.Login:
		p.fail(n, "it has a different SSH user or port on line %d", p.targets[members[0]].node.Line)
	default:
		into.Login = cmp.Or(login, into.Login)
	}
	return members
}

func (p *parser) source(group string, n *yaml.Node) Source {
	kinds := map[string]action.Source{SourceInventory: {}, SourceManifests: {Type: reflect.TypeFor[string]()}}
	for _, kind := range p.inputs.Catalog.Sources() {
		kinds[kind.Name] = kind
	}
	entries := p.pairs(n, "a source")
	at := slices.IndexFunc(entries, func(e pair) bool {
		_, isKind := kinds[e.key.Value]
		return isKind
	})
	if at < 0 {
		p.fail(n, "group %.80s must be a list of targets, or name one of the sources %s",
			group, strings.Join(sortedKeys(kinds), ", "))
		return Source{}
	}
	name, value := entries[at].key.Value, entries[at].value
	kind, keys := kinds[name], []string{name, "optional"}
	switch {
	case name == SourceInventory:
		keys = append(keys, "group", "address_var", "parent_var", "label_vars", "with_vars")
	case kind.GivesHosts():
		keys = append(keys, "via", "address_var", "parent_var", "label_vars", "with_vars")
	case kind.Check != nil:
		keys = append(keys, "via")
	}
	f := p.fields(n, "the "+name+" source", keys...)
	source := Source{
		Group: group, Kind: name, Service: kind.Service.Name, Line: n.Line,
		Via: p.token(f["via"], "via"), Optional: p.flag(f["optional"], "optional"),
	}
	before := p.failures
	p.refuseEmptyQuery(entries)
	if p.failures > before {
		return source
	}
	switch {
	case name == SourceInventory:
		source.Query, _ = json.Marshal(p.inventoryQuery(f))
	case kind.GivesHosts():
		source.Hosts = new(p.inventoryQuery(f))
		source.Query, _ = json.Marshal(p.hostQuery(n, p.text(value, name), *source.Hosts))
		p.attachFilesIn(f["with_vars"])
	default:
		source.Query, _ = json.Marshal(p.param(value, name, kind.Type))
	}
	if source.Service != "" && len(source.Query) > maxQuery {
		p.fail(value, "the %s source has %d bytes, but may have at most %d", name, len(source.Query), maxQuery)
	}
	if p.failures == before && kind.Check != nil {
		if err := kind.Check(source.Query); err != nil {
			p.fail(value, "the %s source: %v", name, err)
		}
	}
	return source
}

func (p *parser) inventoryQuery(f map[string]*yaml.Node) InventoryQuery {
	query := InventoryQuery{
		Path:       p.text(f[SourceInventory], SourceInventory),
		Group:      cmp.Or(p.text(f["group"], "group"), "all"),
		AddressVar: p.text(f["address_var"], "address_var"),
		ParentVar:  p.text(f["parent_var"], "parent_var"),
		LabelVars:  each(f["label_vars"], func(n *yaml.Node) string { return p.text(n, "a variable's name") }),
	}
	for _, entry := range p.pairs(f["with_vars"], "with_vars, which holds parameters by stage name,") {
		if i, ok := p.stageForParams(entry, f["with_vars"]); ok {
			a, variables := p.stages[i].action, map[string]any{}
			keys, _ := p.keysOf(a.Type)
			fields := p.fields(entry.value, "the parameters of "+a.Name, keys...)
			for _, key := range sortedKeys(fields) {
				variables[key] = p.freeForm(fields[key], key, false)
			}
			put(&query.WithVars, entry.key.Value, variables)
		}
	}
	return query
}

// entryOf converts a source's target to the form in which a plan lists targets, so that it passes the same checks.
func (p *parser) entryOf(target api.Found) map[string]any {
	with, labels := map[string]any{}, map[string]any{}
	for _, s := range p.plan.Stages {
		if params := target.With[s.Action]; params != nil {
			with[s.Name] = params
		} else if params := target.With[s.Name]; params != nil {
			with[s.Name] = params
		}
	}
	for label, value := range target.Labels {
		labels[label] = value
	}
	return map[string]any{
		"name": target.Name, "address": target.Address, "parent": target.Parent, "labels": labels, "with": with,
	}
}

// nodeOf converts a decoded JSON value to YAML nodes, all with the given line number.
func nodeOf(value any, line int) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: line}
	switch value := value.(type) {
	case map[string]any:
		n.Kind = yaml.MappingNode
		for _, key := range sortedKeys(value) {
			n.Content = append(n.Content, nodeOf(key, line), nodeOf(value[key], line))
		}
	case []any:
		n.Kind = yaml.SequenceNode
		for _, item := range value {
			n.Content = append(n.Content, nodeOf(item, line))
		}
	case string:
		n.Value, n.Style = value, yaml.DoubleQuotedStyle
	default:
		text, _ := json.Marshal(value)
		n.Value = string(text)
	}
	return n
}

// addSubsets adds the groups that an inventory defines to the plan's groups. It skips a group whose name the plan already
// uses, and leaves out the hosts that are not targets.
func (p *parser) addSubsets() {
	for name, hosts := range p.inputs.Attached.Subsets {
		put(&p.hostGroups, name, append(p.hostGroups[name], hosts...))
	}
	for name, hosts := range p.hostGroups {
		if _, taken := p.plan.Groups[name]; taken || api.CheckName(name) != nil {
			continue
		}
		members := []int{}
		for _, host := range hosts {
			if i, ok := p.byName[strings.ToLower(host)]; ok {
				members = append(members, i)
			}
		}
		p.plan.Groups[name] = unique(members)
	}
}

// upload returns the reference that replaces a parameter written as {file: PATH}. It returns nil for any other node.
func (p *parser) upload(n *yaml.Node) map[string]any {
	if n.Kind != yaml.MappingNode || len(n.Content) != 2 || n.Content[0].Value != "file" {
		return nil
	}
	value := yamldoc.Unalias(n.Content[1])
	if p.filled[n].path != "" {
		p.giveUp(n, "a variable may not hold {file: PATH}; write that in the plan, with a variable for PATH")
	}
	if p.templates[value] != nil {
		p.giveUp(n, "a file is read before the run, so only variables can stand in its path; "+
			"to give a target its own file, use the target's `with`")
	}
	path := p.text(value, "file")
	hash, isRead := p.inputs.Attached.Files[path]
	switch {
	case path == "":
		p.fail(n, "file needs a path")
	case len(path) > maxPath || len(hash) > maxPath:
		p.fail(n, "a file's path, and its hash, may have at most %d bytes", maxPath)
	case !isRead && p.inputs.AttachFile != nil:
		if err := p.inputs.AttachFile(path); err != nil {
			p.giveUpAt(n.Line, err.Error())
		}
		hash = p.inputs.Attached.Files[path]
	case !isRead:
		hash = "unread"
		p.plan.Unread = append(p.plan.Unread, File{path, n.Line})
	}
	p.plan.UsesFiles = true
	return map[string]any{action.UploadKey: hash}
}
