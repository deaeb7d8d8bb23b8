package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/api"
)

// file is muster.yaml, with its nested keys joined by dots.
type file struct {
	name     string
	values   map[string]value
	backends []string
}

// readFile reads the named file or, given no name, muster.yaml if it is there.
func readFile(name string) (*file, error) {
	f := &file{name: cmp.Or(name, "muster.yaml"), values: map[string]value{}}
	data, err := os.ReadFile(f.name)
	if name == "" && errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the settings: %w", err)
	}
	root, fault := yamldoc.Read(data)
	if fault != nil {
		return nil, fmt.Errorf("%s:%d: %s", f.name, fault.Line, fault.Message)
	}
	if root == nil {
		return f, nil
	}
	return f, f.read(root, "", keys(all()))
}

func all() []setting { return slices.Concat(new(Settings).general(), new(Backend).settings()) }

func keys(settings []setting) (keys []string) {
	for _, s := range settings {
		if keys = append(keys, s.key); s.isSecret {
			keys = append(keys, s.key+"_file")
		}
	}
	return keys
}

// read takes in the map at prefix, under which the given keys are valid.
func (f *file) read(n *yaml.Node, prefix string, valid []string) error {
	if n = cmp.Or(n.Alias, n); n.Kind != yaml.MappingNode && n.ShortTag() != "!!null" {
		what := cmp.Or(strings.Trim(prefix, "."), "the file")
		return fmt.Errorf("%s:%d: %s must be a map of keys and values", f.name, n.Line, what)
	}
	for entry := range slices.Chunk(n.Content, 2) {
		key, node := entry[0].Value, cmp.Or(entry[1].Alias, entry[1])
		origin := fmt.Sprintf("%s:%d: %s", f.name, entry[0].Line, prefix+yamldoc.Key(key))
		var inner, heads []string
		for _, path := range valid {
			head, rest, nested := strings.Cut(path, ".")
			if heads = append(heads, head); nested && head == key {
				inner = append(inner, rest)
			}
		}
		var err error
		switch _, twice := f.values[prefix+key]; {
		case twice:
			return fmt.Errorf("%s is given twice", origin)
		case prefix == "" && key == "backends":
			err = f.read(node, "backends.", nil)
		case prefix == "backends.":
			if err := api.CheckToken(yamldoc.Key(key)); err != nil {
				return fmt.Errorf("%s: %w", origin, err)
			}
			f.backends = append(f.backends, key)
			err = f.read(node, prefix+key+".", keys(new(Backend).settings()))
		case len(inner) > 0:
			err = f.read(node, prefix+key+".", inner)
		case !slices.Contains(valid, key):
			return fmt.Errorf("%s is no setting%s", origin, suggest.Nearest(key, append(heads, "backends")))
		case node.Kind == yaml.SequenceNode && isList(prefix+key):
			node, err = joined(node, origin)
		case node.Kind != yaml.ScalarNode:
			return fmt.Errorf("%s must be a single value; one that starts with { or [ needs quotes", origin)
		}
		if err != nil {
			return err
		}
		v := value{origin: origin, dir: filepath.Dir(f.name), given: true}
		if node.ShortTag() != "!!null" {
			v.text = node.Value
		}
		f.values[prefix+key] = v
	}
	return nil
}

func isList(path string) bool {
	return slices.ContainsFunc(all(), func(s setting) bool { return s.isList && strings.HasSuffix("."+path, "."+s.key) })
}

// joined writes a list as a variable would have it, with commas.
func joined(list *yaml.Node, origin string) (*yaml.Node, error) {
	var items []string
	for _, item := range list.Content {
		if item = cmp.Or(item.Alias, item); item.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("%s must be a list of names", origin)
		}
		items = append(items, item.Value)
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.Join(items, ",")}, nil
}

func (f *file) under(prefix string) source {
	return func(key string) value { return f.values[prefix+key] }
}
