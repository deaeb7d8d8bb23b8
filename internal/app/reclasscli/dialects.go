package reclasscli

import (
	"path/filepath"
	"time"

	"github.com/muster-fleet/muster/internal/model/python"
	"github.com/muster-fleet/muster/internal/model/reclass"
)

// dialect is one of reclass's programs. They differ in the flags for their two modes, and in what those print.
type dialect struct {
	name      string // of the program, if it is one
	word      string // that picks it after `muster reclass`
	summary   string
	output    string // by default
	isAdapter bool   // by default, its model is where its link is
	one, all  mode
	ofOne     func(*command, *reclass.Node) *python.Dict
	ofAll     func(*command, []*reclass.Node) *python.Dict
}

type mode struct{ short, long, help string }

var (
	dialects = []*dialect{
		{
			name: "reclass", summary: "Resolve the nodes of a reclass model, as reclass 1.7.0 does.", output: "yaml",
			one: mode{"n", "nodeinfo", "print one `NODE`"}, ofOne: (*command).nodeinfo,
			all: mode{"i", "inventory", "print every node"}, ofAll: (*command).inventory,
		},
		explainDialect,
		{
			name: "reclass-salt", word: "salt", summary: "Print a model as Salt's pillar and top data.",
			output: "yaml", isAdapter: true,
			one: mode{"p", "pillar", "print the pillar of one `NODE`"}, ofOne: (*command).pillar,
			all: mode{"t", "top", "print every node's applications, by environment"}, ofAll: (*command).top,
		},
		ansibleDialect,
	}
	ansibleDialect = &dialect{
		name: "reclass-ansible", word: "ansible", summary: "Print a model as an Ansible inventory.",
		output: "json", isAdapter: true,
		one: mode{"t", "host", "print the variables of one `NODE`"}, ofOne: (*command).hostVariables,
		all: mode{"l", "list", "print a group for each class and application"}, ofAll: (*command).groups,
	}
	explainDialect = &dialect{
		word: "explain", summary: "Show each class and line that shaped a value, in order.", output: "text",
	}
)

func (c *command) header(node *reclass.Node) *python.Dict {
	dir, _ := c.model.Dirs()
	file, _ := c.model.NodeFile(node.Name)
	if file = filepath.Join(dir, file); !filepath.IsAbs(file) {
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

// members returns the names of the nodes that have each class, and each application.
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
