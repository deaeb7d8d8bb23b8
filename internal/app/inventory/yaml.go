package inventory

import (
	"maps"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// yamlReader reads one YAML inventory file. It also reads the output of `ansible-inventory --list`, which differs in
// two ways: hosts and children are lists instead of maps, and host variables are under _meta.
type yamlReader struct {
	*Inventory
	file string
}

func (r yamlReader) at(n *yaml.Node) place { return place{r.file, n.Line} }

// each calls read for each entry of a map. If allowNames is true, n may also be a name or a list of names, and read
// then gets a nil value for each name.
func (r yamlReader) each(n *yaml.Node, what string, allowNames bool, read func(key, value *yaml.Node) error) error {
	var entries []entry
	var err error
	switch {
	case n == nil || n.ShortTag() == "!!null":
	case n.Kind == yaml.MappingNode:
		entries, err = r.entries(n, 0)
	case allowNames && n.Kind == yaml.ScalarNode:
		entries = []entry{{Key: n}}
	case allowNames:
		for _, item := range n.Content {
			entries = append(entries, entry{Key: yamldoc.Unalias(item)})
		}
		err = r.spend(2 * len(entries))
	default:
		return r.at(n).errorf("%s must be a map of keys and values", what)
	}
	if err != nil {
		return r.at(n).errorf("%w", err)
	}
	for _, e := range entries {
		if e.Key.Kind != yaml.ScalarNode {
			return r.at(e.Key).errorf("%s must be named by single words; a name that contains a range needs quotes", what)
		}
		if err := read(e.Key, e.Value); err != nil {
			return err
		}
	}
	return nil
}

func (r yamlReader) read(root *yaml.Node) error {
	var meta *yaml.Node
	err := r.each(root, "an inventory", false, func(name, body *yaml.Node) error {
		switch {
		case name.Value == "_meta":
			meta = body
			return nil
		case name.Value == "plugin" && body.Kind == yaml.ScalarNode:
			return r.at(name).errorf("this configures a plugin, which muster does not run; %s", ansibleAdvice)
		}
		return r.readGroup(r.group(name.Value, r.at(name)), body, 0)
	})
	if err != nil {
		return err
	}
	return r.each(meta, "_meta", false, func(key, hosts *yaml.Node) error {
		if key.Value != "hostvars" {
			return nil
		}
		return r.each(hosts, "hostvars", false, func(name, body *yaml.Node) error {
			vars, err := r.variables(body)
			if h := r.hosts[name.Value]; h != nil {
				maps.Copy(h.inline, vars)
			}
			return err
		})
	})
}

func (r yamlReader) readGroup(g *group, n *yaml.Node, depth int) error {
	if depth > maxDepth {
		return r.at(n).errorf("groups are nested more than %d deep", maxDepth)
	}
	return r.each(n, "group "+yamldoc.Key(g.name), false, func(key, value *yaml.Node) error {
		switch key.Value {
		case "vars":
			vars, err := r.variables(value)
			maps.Copy(g.inline, vars)
			return err
		case "children":
			return r.each(value, "children", true, func(name, body *yaml.Node) error {
				addChild(g, r.group(name.Value, r.at(name)))
				if body == nil {
					return nil
				}
				return r.readGroup(r.group(name.Value, r.at(name)), body, depth+1)
			})
		case "hosts":
			return r.each(value, "hosts", true, func(name, body *yaml.Node) error {
				vars, err := r.variables(body)
				if err != nil {
					return err
				}
				return r.addHosts(g, name.Value, vars, r.at(name))
			})
		}
		// Ansible only warns about an unknown key, so a typo there silently drops hosts. muster refuses the file.
		return r.at(key).errorf("unknown key %.80q in group %.80s%s", yamldoc.Key(key.Value), g.name,
			suggest.Nearest(key.Value, []string{"hosts", "vars", "children"}))
	})
}

func (r yamlReader) variables(n *yaml.Node) (variables, error) {
	vars := variables{}
	return vars, r.each(n, "variables", false, func(key, value *yaml.Node) error {
		vars[key.Value] = &variable{value, r.at(key)}
		return nil
	})
}
