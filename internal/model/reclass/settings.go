package reclass

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/dlclark/regexp2/v2"
	"go.yaml.in/yaml/v3"
)

// ConfigFile is the name of reclass's settings file.
const ConfigFile = "reclass-config.yml"

// Config holds the settings of a reclass-config.yml. The exported fields are the settings that reclass also has flags
// for. To use it, call ReadConfig, override fields as needed, and call Config.Open.
type Config struct {
	StorageType         string   // storage_type; only yaml_fs is supported
	Base                string   // inventory_base_uri
	Nodes               string   // nodes_uri
	Classes             string   // classes_uri
	ComposeNodeName     bool     // compose_node_name
	SkipMissingClasses  bool     // ignore_class_notfound
	SkipMissingPatterns []string // ignore_class_notfound_regexp
	GroupErrors         bool     // group_errors

	path  string
	rules rules
}

// rules are the settings that have no flag, and can be set only in the file.
type rules struct {
	Syntax syntax `yaml:",inline"`

	DefaultEnvironment  string   `yaml:"default_environment"`
	ClassMappings       []string `yaml:"class_mappings"`
	MappingsMatchPath   bool     `yaml:"class_mappings_match_path"`
	WarnOfSkipped       bool     `yaml:"ignore_class_notfound_warning"`
	AutomaticParameters bool     `yaml:"automatic_parameters"`
	ScalarParameters    any      `yaml:"scalar_parameters"` // the name of a parameter, or false for none
	IgnoreFailedNodes   bool     `yaml:"inventory_ignore_failed_node"`

	IgnoreOverwritten bool `yaml:"ignore_overwritten_missing_references"`
	StrictConstants   bool `yaml:"strict_constant_parameters"`
	NullOverride      bool `yaml:"allow_none_override"`
	ScalarOverMap     bool `yaml:"allow_scalar_over_dict"`
	ScalarOverList    bool `yaml:"allow_scalar_over_list"`
	ListOverScalar    bool `yaml:"allow_list_over_scalar"`
	MapOverScalar     bool `yaml:"allow_dict_over_scalar"`
}

// ReadConfig reads a settings file. An empty path gives the defaults. As in reclass, unknown keys are ignored.
func ReadConfig(path string) (*Config, error) {
	file := struct {
		StorageType string    `yaml:"storage_type"`
		Base        string    `yaml:"inventory_base_uri"`
		Nodes       string    `yaml:"nodes_uri"`
		Classes     string    `yaml:"classes_uri"`
		Compose     bool      `yaml:"compose_node_name"`
		Skip        bool      `yaml:"ignore_class_notfound"`
		Patterns    oneOrMore `yaml:"ignore_class_notfound_regexp"`
		GroupErrors bool      `yaml:"group_errors"`
		Rules       rules     `yaml:",inline"`
	}{
		StorageType: "yaml_fs", Nodes: "nodes", Classes: "classes", Patterns: oneOrMore{".*"}, GroupErrors: true,
		Rules: rules{
			Syntax: defaultSyntax, DefaultEnvironment: "base",
			WarnOfSkipped: true, AutomaticParameters: true, IgnoreOverwritten: true, StrictConstants: true,
		},
	}
	if path != "" {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if err := yaml.Unmarshal(data, &file); err != nil {
			return nil, syntaxError(path, data, err)
		}
	}
	return &Config{
		StorageType: file.StorageType, Base: file.Base, Nodes: file.Nodes, Classes: file.Classes, ComposeNodeName: file.Compose,
		SkipMissingClasses: file.Skip, SkipMissingPatterns: file.Patterns, GroupErrors: file.GroupErrors,
		path: path, rules: file.Rules,
	}, nil
}

type oneOrMore []string

func (l *oneOrMore) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		*l = oneOrMore{n.Value}
		return nil
	}
	return n.Decode((*[]string)(l))
}

// Open opens the model as the reclass program does. A relative Base is relative to the working directory. If the nodes
// or the classes directory is missing, the error matches fs.ErrNotExist.
func (c *Config) Open() (*Model, error) {
	s, err := c.compile(c.Base)
	if err != nil {
		return nil, err
	}
	for _, dir := range []string{s.nodesDir, s.classesDir} {
		if !isDir(dir) {
			return nil, noDirectoryError(dir)
		}
	}
	return open(s)
}

type noDirectoryError string

func (e noDirectoryError) Error() string { return "no such directory: " + string(e) }

func (noDirectoryError) Unwrap() error { return fs.ErrNotExist }

// settings is a validated Config, with its paths resolved and its patterns compiled.
type settings struct {
	rules
	file                 *modelFile // the settings file, for errors
	nodesDir, classesDir string
	mappings             []classMapping
	skippable            *regexp2.Regexp

	composeNodeName, skipMissing, groupErrors bool
}

func settingsIn(dir string) (*settings, error) {
	c, err := ReadConfig(filepath.Join(dir, ConfigFile))
	if errors.Is(err, fs.ErrNotExist) {
		c, err = ReadConfig("")
	}
	if err != nil {
		return nil, err
	}
	if isDir(under(dir, c.Nodes)) {
		return c.compile(dir)
	}
	return c.compile(under(dir, c.Base))
}

func (c *Config) compile(base string) (s *settings, err error) {
	s = &settings{
		rules: c.rules, file: &modelFile{path: cmp.Or(c.path, ConfigFile)},
		nodesDir: under(base, cmp.Or(c.Nodes, "nodes")), classesDir: under(base, cmp.Or(c.Classes, "classes")),
		composeNodeName: c.ComposeNodeName, skipMissing: c.SkipMissingClasses, groupErrors: c.GroupErrors,
	}
	if c.StorageType != "yaml_fs" {
		return nil, fmt.Errorf("storage_type: %s is not supported; use yaml_fs with a local checkout of the model", c.StorageType)
	}
	if s.nodesDir == s.classesDir {
		return nil, fmt.Errorf("nodes_uri and classes_uri are the same directory, %s; they must differ", s.nodesDir)
	}
	if s.skippable, err = compileRegexp(`\A(?:` + strings.Join(c.SkipMissingPatterns, "|") + `)`); err != nil {
		return nil, fmt.Errorf("ignore_class_notfound_regexp: %w", err)
	}
	if err := s.Syntax.check(); err != nil {
		return nil, fmt.Errorf("%s: %w", s.file.path, err)
	}
	for _, line := range s.ClassMappings {
		mapping, err := parseClassMapping(line)
		if err != nil {
			return nil, fmt.Errorf("%s: class_mappings: %q: %w", s.file.path, line, err)
		}
		s.mappings = append(s.mappings, mapping)
	}
	return s, nil
}

func (s *settings) nodeName(stem string) string {
	if s.composeNodeName && !strings.HasPrefix(stem, "_") {
		return strings.ReplaceAll(stem, "/", ".")
	}
	return path.Base(stem)
}

func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
