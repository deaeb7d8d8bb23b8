package reclass

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
)

// walker lists a node's files in merge order. The order is depth first: a class comes after the classes that it
// includes. Each class appears only once.
type walker struct {
	model               *Model
	file                *modelFile
	node                *Node
	parameters, exports []source
	merged              map[string]bool // the classes that have been added
	listed              map[string]bool // the names that are already in node.Classes
	including           []string        // the classes that are being included now, outermost first
	// finished is the length that parameters had when the walker began the current class in the node's own list of
	// classes.
	finished int
	// onBadClass, if it is set, is called for a class that cannot be found or read, and the walk goes on without the class.
	onBadClass func()
}

// walk lists the files of a node in merge order, and returns the walker that holds the result. The node's own file is
// last.
func (m *Model) walk(file *modelFile) (*walker, error) { return m.walkOver(file, nil) }

// walkOver is like walk, and sets the walker's onBadClass.
func (m *Model) walkOver(file *modelFile, onBadClass func()) (*walker, error) {
	const usualClasses = 64
	own, err := file.read()
	if err != nil {
		return nil, err
	}
	w := &walker{
		model: m, file: file, merged: make(map[string]bool, usualClasses), listed: make(map[string]bool, usualClasses),
		node:       &Node{Name: file.name, Environment: m.settings.environmentOf(own), Classes: []string{}},
		parameters: make([]source, 0, usualClasses), onBadClass: onBadClass,
	}
	mapped, err := m.settings.mappedClasses(file)
	if err != nil {
		return nil, err
	}
	applications, err := w.merge(mapped, false, []string{})
	if err != nil {
		return nil, err
	}
	w.parameters = append(w.parameters, m.settings.initialParameters(own)...)
	w.node.Applications, err = w.merge(own, true, applications)
	return w, err
}

func (s *settings) environmentOf(node *entity) string {
	return cmp.Or(node.environment, s.DefaultEnvironment)
}

// merge adds the classes that a node's or class's file includes, and then the file's own parameters and exports. It
// returns applications, extended with the applications that those classes and the file list.
func (w *walker) merge(e *entity, isNode bool, applications []string) ([]string, error) {
	start := len(w.parameters)
	for _, class := range e.classes {
		if isNode {
			start, w.finished = 0, len(w.parameters)
		}
		var given []string
		name, err := w.expand(class, w.parameters[start:])
		if err == nil {
			given, err = w.include(name, class.at)
		}
		if err != nil {
			if w.onBadClass == nil {
				return nil, err
			}
			w.onBadClass()
		}
		applications = addApplications(applications, given)
	}
	if e.parameters.value != nil {
		w.parameters = append(w.parameters, e.parameters)
	}
	if e.exports.value != nil {
		w.exports = append(w.exports, e.exports)
	}
	for _, class := range e.classes {
		if !w.listed[class.name] {
			w.listed[class.name], w.node.Classes = true, append(w.node.Classes, class.name)
		}
	}
	return addApplications(applications, e.applications), nil
}

// include adds a class and returns the class's applications. It does nothing if the class was added before.
func (w *walker) include(name string, at position) ([]string, error) {
	if w.merged[name] {
		return nil, nil
	}
	if i := slices.Index(w.including, name); i >= 0 {
		return nil, at.errorf("classes include each other in a cycle: %s, %s", strings.Join(w.including[i:], ", "), name)
	}
	file, found := w.model.classes.byName[name]
	if !found {
		return nil, w.skip(name, at)
	}
	class, err := file.read()
	if err != nil {
		return nil, err
	}
	w.including = append(w.including, name)
	applications, err := w.merge(class, false, nil)
	w.including, w.merged[name] = w.including[:len(w.including)-1], true
	return applications, err
}

// skip ignores a missing class if the settings allow that, and returns an error otherwise.
func (w *walker) skip(name string, at position) error {
	s := w.model.settings
	if matches, _ := s.skippable.MatchString(name); !matches || !s.skipMissing {
		return at.errorf("class %s not found under %s", name, s.classesDir)
	}
	if s.WarnOfSkipped && !slices.Contains(w.node.Skipped, name) {
		w.node.Skipped = append(w.node.Skipped, name)
	}
	return nil
}

// expand resolves the references in a class name such as env.${stage}. It first looks them up in siblings, the
// parameters of the classes that the same file lists earlier. If that fails, it looks in the parameters of the classes
// from the node's own list that have been merged completely.
func (w *walker) expand(class include, siblings []source) (string, error) {
	switch name := class.parsed.(type) {
	case string:
		return name, nil
	case *template:
		for _, visible := range [][]source{siblings, w.parameters[:w.finished]} {
			if text, err := w.resolver(visible).text(name); err == nil {
				return text, nil
			}
		}
	}
	return "", class.at.errorf("cannot resolve the class name %s from the classes before it", class.name)
}

// addApplications adds names to an ordered set. A name such as ~ntp removes ntp from the set instead.
func addApplications(set, names []string) []string {
	for _, name := range names {
		if unwanted, ok := strings.CutPrefix(name, "~"); ok {
			set = slices.DeleteFunc(set, func(other string) bool { return other == unwanted })
		} else if !slices.Contains(set, name) {
			set = append(set, name)
		}
	}
	return set
}

// mappedClasses finds the classes that the class_mappings setting assigns to a node. It returns them as an entity, as
// if a file had listed them.
func (s *settings) mappedClasses(node *modelFile) (*entity, error) {
	name := node.name
	if s.MappingsMatchPath {
		name = node.stem
		if !s.composeNodeName && !strings.Contains(name, "/") {
			name = "./" + name // reclass matches its patterns against ./NAME
		}
	}
	var listed []include
	at := position{file: s.file}
	for _, mapping := range s.mappings {
		classes, err := mapping.apply(name)
		if err != nil {
			return nil, at.errorf("class_mappings: %w", err)
		}
		for _, class := range classes {
			listed = append(listed, include{name: class, at: at})
		}
	}
	classes, err := s.includes(listed, "")
	return &entity{classes: classes}, err
}

// nodeProperty is a placeholder for a property of the node being resolved, such as its name. With these placeholders,
// the _reclass_ parameters are built once and shared by all nodes.
type nodeProperty func(*Node) string

// automaticParameters is the _reclass_ map that reclass adds to the parameters of every node.
var automaticParameters = func() source {
	at := position{file: &modelFile{path: "the automatic parameters"}}
	entry := func(key string, value any) sourceEntry { return sourceEntry{key, source{value, at}} }
	mapOf := func(entries ...sourceEntry) *sourceMap { return &sourceMap{entries} }
	return source{mapOf(entry("_reclass_", mapOf(
		entry("name", mapOf(
			entry("full", nodeProperty(func(n *Node) string { return n.Name })),
			entry("short", nodeProperty(func(n *Node) string { return strings.Split(n.Name, ".")[0] })))),
		entry("environment", nodeProperty(func(n *Node) string { return n.Environment }))))), at}
}()

// scalarParametersKey returns the key that the scalar_parameters setting names, or "" if the setting is off.
func (s *settings) scalarParametersKey() string {
	key, _ := s.ScalarParameters.(string)
	return key
}

// initialParameters returns the parameters that are merged before the classes that a node lists. These are the
// _reclass_ map and, if the scalar_parameters setting names a key, the node's own value for that key.
func (s *settings) initialParameters(own *entity) (given []source) {
	if s.AutomaticParameters {
		given = append(given, automaticParameters)
	}
	if key := s.scalarParametersKey(); key != "" {
		early := &sourceMap{}
		if parameters, ok := own.parameters.value.(*sourceMap); ok {
			early.entries = slices.DeleteFunc(slices.Clone(parameters.entries), func(e sourceEntry) bool {
				return s.Syntax.cutPrefixes(python.Str(e.key), &layer{}) != key
			})
		}
		at := position{file: s.file}
		if len(early.entries) == 0 {
			early.entries = []sourceEntry{{key, source{&sourceMap{}, at}}}
		}
		given = append(given, source{early, at})
	}
	return given
}
