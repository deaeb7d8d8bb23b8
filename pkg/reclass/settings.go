package reclass

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/dlclark/regexp2/v2"
	"go.yaml.in/yaml/v3"
)

const settingsFile = "reclass-config.yml"

// settings are the keys of reclass-config.yml that bear on a node's data. As in reclass, other keys are ignored.
type settings struct {
	Base               string `yaml:"inventory_base_uri"`
	Nodes              string `yaml:"nodes_uri"`
	Classes            string `yaml:"classes_uri"`
	ComposeNodeName    bool   `yaml:"compose_node_name"`
	DefaultEnvironment string `yaml:"default_environment"`

	ClassMappings       []string  `yaml:"class_mappings"`
	MappingsMatchPath   bool      `yaml:"class_mappings_match_path"`
	SkipMissingClasses  bool      `yaml:"ignore_class_notfound"`
	SkipPatterns        oneOrMore `yaml:"ignore_class_notfound_regexp"`
	WarnOfSkipped       bool      `yaml:"ignore_class_notfound_warning"`
	AutomaticParameters bool      `yaml:"automatic_parameters"`
	ScalarParameters    any       `yaml:"scalar_parameters"` // a key, or false

	ForgiveOverwritten bool `yaml:"ignore_overwritten_missing_references"`
	StrictConstants    bool `yaml:"strict_constant_parameters"`
	NullOverride       bool `yaml:"allow_none_override"`
	ScalarOverMap      bool `yaml:"allow_scalar_over_dict"`
	ScalarOverList     bool `yaml:"allow_scalar_over_list"`
	ListOverScalar     bool `yaml:"allow_list_over_scalar"`
	MapOverScalar      bool `yaml:"allow_dict_over_scalar"`

	Others map[string]any `yaml:",inline"`

	file, nodesDir, classesDir string
	mappings                   []classMapping
	skippable                  *regexp2.Regexp
}

// fixedSettings may only have their default values, which are given as fmt prints them.
var fixedSettings = [][2]string{
	{"storage_type", "yaml_fs"},
	{"delimiter", ":"},
	{"escape_character", `\`},
	{"reference_sentinels", "[${ }]"},
	{"export_sentinels", "[$[ ]]"},
	{"dict_key_override_prefix", "~"},
	{"dict_key_constant_prefix", "="},
}

type oneOrMore []string

func (l *oneOrMore) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		*l = oneOrMore{n.Value}
		return nil
	}
	return n.Decode((*[]string)(l))
}

func readSettings(dir string) (*settings, error) {
	s := &settings{
		Nodes: "nodes", Classes: "classes", DefaultEnvironment: "base", SkipPatterns: oneOrMore{".*"},
		WarnOfSkipped: true, AutomaticParameters: true, ForgiveOverwritten: true, StrictConstants: true,
		file: filepath.Join(dir, settingsFile),
	}
	if !isDir(dir) {
		return nil, fmt.Errorf("%s is not a directory; a model is the directory that holds nodes/ and classes/", dir)
	}
	data, err := os.ReadFile(s.file)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if err := yaml.Unmarshal(data, s); err != nil {
		return nil, syntaxError(s.file, err)
	}
	if err := s.compile(); err != nil {
		return nil, fmt.Errorf("%s: %w", s.file, err)
	}
	base := dir
	if !isDir(under(base, s.Nodes)) {
		base = under(dir, s.Base)
	}
	s.nodesDir, s.classesDir = under(base, s.Nodes), under(base, s.Classes)
	if !isDir(s.nodesDir) {
		return nil, fmt.Errorf("%s is not a reclass model: there is no directory %s", dir, s.nodesDir)
	}
	return s, nil
}

func (s *settings) compile() (err error) {
	for _, fixed := range fixedSettings {
		if value := s.Others[fixed[0]]; value != nil && fmt.Sprint(value) != fixed[1] {
			return fmt.Errorf("%s: %v is not supported, only %s", fixed[0], value, fixed[1])
		}
	}
	if s.skippable, err = compileRegexp(`\A(?:` + strings.Join(s.SkipPatterns, "|") + `)`); err != nil {
		return fmt.Errorf("ignore_class_notfound_regexp: %w", err)
	}
	for _, line := range s.ClassMappings {
		mapping, err := parseClassMapping(line)
		if err != nil {
			return fmt.Errorf("class_mappings: %q: %w", line, err)
		}
		s.mappings = append(s.mappings, mapping)
	}
	return nil
}

func (s *settings) nodeName(stem string) string {
	if s.ComposeNodeName && !strings.HasPrefix(stem, "_") {
		return strings.ReplaceAll(stem, "/", ".")
	}
	return path.Base(stem)
}

func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
