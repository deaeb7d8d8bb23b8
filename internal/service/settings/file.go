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

// document is the parsed YAML of muster.yaml. Its root is nil if the file is empty or absent.
type document struct {
	name string
	root *yaml.Node
}

// readDocument reads the named file. Given no name, it reads muster.yaml if that exists.
func readDocument(name string) (document, error) {
	d := document{name: cmp.Or(name, "muster.yaml")}
	data, err := os.ReadFile(d.name)
	if name == "" && errors.Is(err, fs.ErrNotExist) {
		return d, nil
	}
	if err != nil {
		return d, fmt.Errorf("read the settings: %w", err)
	}
	root, fault := yamldoc.Read(data)
	if fault != nil {
		return d, fmt.Errorf("%s:%d: %s", d.name, fault.Line, fault.Message)
	}
	d.root = root
	return d, nil
}

// file holds the values in muster.yaml, with nested keys joined by dots.
type file struct {
	name     string
	values   map[string]value
	backends []string

	all, perBackend []setting
	skip            skipFunc
}

// skipFunc tells whether to skip an unknown key.
type skipFunc func(key string, value *yaml.Node) bool

// read returns the file's values for the given settings. An unknown key is an error, with one exception: a key at the top
// level of the file, or directly under backends.NAME, is ignored if skip returns true.
func (d document) read(general, perBackend []setting, skip skipFunc) (*file, error) {
	f := &file{
		name: d.name, values: map[string]value{},
		all: slices.Concat(general, perBackend), perBackend: perBackend, skip: skip,
	}
	if d.root == nil {
		return f, nil
	}
	return f, f.read(d.root, "", keys(f.all))
}

func keys(settings []setting) (keys []string) {
	for _, s := range settings {
		keys = append(keys, s.key)
		if s.isSecret {
			keys = append(keys, s.key+"_file")
		}
	}
	return keys
}

// read stores the values of the map at prefix, such as "maas.". valid lists the keys that are allowed under it.
func (f *file) read(n *yaml.Node, prefix string, valid []string) error {
	n = cmp.Or(n.Alias, n)
	if n.Kind != yaml.MappingNode && n.ShortTag() != "!!null" {
		what := cmp.Or(strings.Trim(prefix, "."), "the file")
		return fmt.Errorf("%s:%d: %s must be a map of keys and values", f.name, n.Line, what)
	}
	for entry := range slices.Chunk(n.Content, 2) {
		key, node := entry[0].Value, cmp.Or(entry[1].Alias, entry[1])
		origin := fmt.Sprintf("%s:%d: %s", f.name, entry[0].Line, prefix+yamldoc.Key(key))
		var inner, heads []string
		for _, path := range valid {
			head, rest, nested := strings.Cut(path, ".")
			heads = append(heads, head)
			if nested && head == key {
				inner = append(inner, rest)
			}
		}
		var err error
		switch _, twice := f.values[prefix+key]; {
		case twice:
			return fmt.Errorf("%s is given twice", origin)
		case prefix == "" && key == "backends":
			err = f.read(node, "backends.", nil)
		case prefix == "" && key == notifyKey:
			err = f.readWebhooks(node, origin)
		case prefix == "backends.":
			if err := api.CheckToken(yamldoc.Key(key)); err != nil {
				return fmt.Errorf("%s: %w", origin, err)
			}
			f.backends = append(f.backends, key)
			err = f.read(node, prefix+key+".", keys(f.perBackend))
		case len(inner) > 0:
			err = f.read(node, prefix+key+".", inner)
		case !slices.Contains(valid, key) && isTop(prefix) && f.skip(key, node):
			continue
		case !slices.Contains(valid, key):
			return fmt.Errorf("%s is not a setting%s", origin, suggest.Nearest(key, append(heads, "backends")))
		case node.Kind == yaml.SequenceNode && f.isList(prefix+key):
			node, err = joined(node, origin)
		case node.Kind != yaml.ScalarNode:
			return fmt.Errorf("%s must be a single value; put quotes around a value that starts with { or [", origin)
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

// isTop tells whether a key prefix is "" (the top level of the file) or "backends.NAME.".
func isTop(prefix string) bool {
	return prefix == "" || (strings.HasPrefix(prefix, "backends.") && strings.Count(prefix, ".") == 2)
}

func (f *file) isList(path string) bool {
	return slices.ContainsFunc(f.all, func(s setting) bool { return s.isList && strings.HasSuffix("."+path, "."+s.key) })
}

// joined turns a YAML list into one comma-separated value, which is the form that a list has in an environment variable.
func joined(list *yaml.Node, origin string) (*yaml.Node, error) {
	var items []string
	for _, item := range list.Content {
		item = cmp.Or(item.Alias, item)
		if item.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("%s must be a list of names", origin)
		}
		items = append(items, item.Value)
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.Join(items, ",")}, nil
}

func (f *file) under(prefix string) source {
	return func(key string) value { return f.values[prefix+key] }
}

// skips tells whether to ignore an unknown key, because it may configure a worker that this program does not know. A
// worker's settings are always nested in a section. So a plain top-level key is never ignored, and a misspelt general
// setting is still an error.
func (s *Settings) skips(key string, value *yaml.Node) bool {
	return s.partial && (value.Kind == yaml.MappingNode || value.ShortTag() == "!!null" || strings.Contains(key, "."))
}
