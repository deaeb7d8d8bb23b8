package reclasscli

import (
	"path/filepath"
	"time"

	"github.com/muster-fleet/muster/internal/model/python"
	"github.com/muster-fleet/muster/internal/model/reclass"
)

// dialect is one of reclass's programs, or muster's own explain command. Each program has two modes: print one node, or
// print all nodes. The programs differ in the flags that select a mode, and in what each mode prints.
type dialect struct {
	name       string // the program's name; empty for explain
	subcommand string // the word that selects the dialect after `muster reclass`
	summary    string
	output     string // the default output format
	isAdapter  bool   // if run through a symbolic link, it looks for the model in the link's directory
	one, all   mode
	renderOne  func(*command, *reclass.Node) *python.Dict
	renderAll  func(*command, []*reclass.Node) *python.Dict
}

// mode is the flag that selects one of a dialect's two modes.
type mode struct{ short, long, help string }

var (
	dialects = []*dialect{
		{
			name: "reclass", summary: "Resolve the nodes of a reclass model, as reclass 1.7.0 does.", output: "yaml",
			one: mode{"n", "nodeinfo", "print one `NODE`"}, renderOne: (*command).nodeinfo,
			all: mode{"i", "inventory", "print every node"}, renderAll: (*command).inventory,
		},
		explainDialect,
		{
			name: "reclass-salt", subcommand: "salt", summary: "Print a model as Salt's pillar and top data.",
			output: "yaml", isAdapter: true,
			one: mode{"p", "pillar", "print the pillar of one `NODE`"}, renderOne: (*command).pillar,
			all: mode{"t", "top", "print every node's applications, by environment"}, renderAll: (*command).top,
		},
		ansibleDialect,
	}
	ansibleDialect = &dialect{
		name: "reclass-ansible", subcommand: "ansible", summary: "Print a model as an Ansible inventory.",
		output: "json", isAdapter: true,
		one: mode{"t", "host", "print the variables of one `NODE`"}, renderOne: (*command).hostVariables,
		all: mode{"l", "list", "print a group for each class and application"}, renderAll: (*command).groups,
	}
	explainDialect = &dialect{
		subcommand: "explain", summary: "Show each class and line that contributed to a value, in order.", output: "text",
	}
)

// header returns the __reclass__ entry that describes a node in the output.
func (c *command) header(node *reclass.Node) *python.Dict {
	dir, _ := c.model.Dirs()
	file, _ := c.model.NodeFile(node.Name)
	file = filepath.Join(dir, file)
	if !filepath.IsAbs(file) {
		file = filepath.Join(c.cwd, file)
	}
	return python.NewDict().Set("node", node.Name).Set("name", node.Name).Set("uri", "yaml_fs://"+file).
		Set("environment", node.Environment).Set("timestamp", c.started.Format(time.ANSIC))
}

func (c *command) nodeinfo(node *reclass.Node) *python.Dict {
	return python.NewDict().Set("__reclass__", c.header(node)).
		Set("classes", list(node.Classes)).Set("applications", list(node.Applications)).
		Set("parameters", (*python.Dict)(node.Parameters)).Set("exports", (*python.Dict)(node.Exports)).
		Set("environment", node.Environment)
}

func (c *command) inventory(nodes []*reclass.Node) *python.Dict {
	byName := python.NewDict()
	for _, node := range nodes {
		byName.Set(node.Name, c.nodeinfo(node))
	}
	classes, applications := members(nodes)
	return python.NewDict().Set("__reclass__", python.NewDict().Set("timestamp", c.started.Format(time.ANSIC))).
		Set("nodes", byName).Set("classes", classes).Set("applications", applications)
}

func (*command) pillar(node *reclass.Node) *python.Dict {
	return withHeader(node, python.NewDict().Set("nodename", node.Name).Set("applications", list(node.Applications)).
		Set("classes", list(node.Classes)).Set("environment", node.Environment))
}

func (*command) top(nodes []*reclass.Node) *python.Dict {
	top, environments := python.NewDict(), map[string]*python.Dict{}
	for _, node := range nodes {
		if environments[node.Environment] == nil {
			environments[node.Environment] = python.NewDict()
			top.Set(node.Environment, environments[node.Environment])
		}
		environments[node.Environment].Set(node.Name, list(node.Applications))
	}
	return top
}

func (c *command) hostVariables(node *reclass.Node) *python.Dict {
	return withHeader(node, c.header(node).Set("classes", list(node.Classes)).Set("applications", list(node.Applications)))
}

func (c *command) groups(nodes []*reclass.Node) *python.Dict {
	groups, applications := members(nodes)
	for application, hosts := range applications.All() {
		groups.Set(python.Str(application)+c.Postfix, hosts)
	}
	return groups
}

func withHeader(node *reclass.Node, header *python.Dict) *python.Dict {
	return (*python.Dict)(node.Parameters).Clone().Set("__reclass__", header)
}

// members maps each class, and each application, to the names of the nodes that have it.
func members(nodes []*reclass.Node) (classes, applications *python.Dict) {
	by := func(groupsOf func(*reclass.Node) []string) *python.Dict {
		var order []string
		names := map[string][]any{}
		for _, node := range nodes {
			name := any(node.Name)
			for _, group := range groupsOf(node) {
				if names[group] == nil {
					order = append(order, group)
				}
				names[group] = append(names[group], name)
			}
		}
		groups := python.NewDict()
		for _, group := range order {
			groups.Set(group, names[group])
		}
		return groups
	}
	return by(func(n *reclass.Node) []string { return n.Classes }),
		by(func(n *reclass.Node) []string { return n.Applications })
}

func list(names []string) []any {
	values := make([]any, len(names))
	for i, name := range names {
		values[i] = name
	}
	return values
}
