package reclass

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
)

// walker lists a node's files in the order in which they merge: depth first, a class after those that it includes,
// and each only once.
type walker struct {
	model               *Model
	file                *modelFile
	node                *Node
	parameters, exports []source
	merged              map[string]bool
	listed              map[string]bool // in node.Classes
	open                []string        // the classes being included, outermost first
	// settled counts the parameters that are in place before the node's current top-level class.
	settled int
}

// walk returns a walker that has listed the files of a node, the node's own last.
func (m *Model) walk(file *modelFile) (*walker, error) {
	const usualClasses = 64
	own, err := file.read()
	if err != nil {
		return nil, err
	}
	w := &walker{
		model: m, file: file, merged: make(map[string]bool, usualClasses), listed: make(map[string]bool, usualClasses),
		node:       &Node{Name: file.name, Environment: m.settings.environmentOf(own), Classes: []string{}},
		parameters: make([]source, 0, usualClasses),
	}
	mapped, err := m.settings.mappedClasses(file)
	if err != nil {
		return nil, err
	}
	applications, err := w.merge(mapped, false, []string{})
	if err != nil {
		return nil, err
	}
	w.parameters = append(w.parameters, m.settings.givenParameters(own)...)
	w.node.Applications, err = w.merge(own, true, applications)
	return w, err
}

func (s *settings) environmentOf(node *entity) string {
	return cmp.Or(node.environment, s.DefaultEnvironment)
}

// merge adds an entity's classes and then the entity, and returns applications with theirs added.
func (w *walker) merge(e *entity, isNode bool, applications []string) ([]string, error) {
	start := len(w.parameters)
	for _, class := range e.classes {
		if isNode {
			start, w.settled = 0, len(w.parameters)
		}
		name, err := w.expand(class, w.parameters[start:])
		if err != nil {
			return nil, err
		}
		given, err := w.include(name, class.at)
		if err != nil {
			return nil, err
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

// include merges a class, unless that has been done, and returns the applications that it gives.
func (w *walker) include(name string, at position) ([]string, error) {
	if w.merged[name] {
		return nil, nil
	}
	if i := slices.Index(w.open, name); i >= 0 {
		return nil, at.errorf("classes include each other: %s, %s", strings.Join(w.open[i:], ", "), name)
	}
	file, found := w.model.classes.byName[name]
	if !found {
		return nil, w.skip(name, at)
	}
	class, err := file.read()
	if err != nil {
		return nil, err
	}
	w.open = append(w.open, name)
	applications, err := w.merge(class, false, nil)
	w.open, w.merged[name] = w.open[:len(w.open)-1], true
	return applications, err
}

// skip passes over a missing class, if the settings allow it.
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

// expand fills in the references of a class name: from the classes listed before it or, failing that, from the node's
// finished top-level classes.
func (w *walker) expand(class include, siblings []source) (string, error) {
	switch name := class.parsed.(type) {
	case string:
		return name, nil
	case *template:
		for _, visible := range [][]source{siblings, w.parameters[:w.settled]} {
			if text, err := w.resolver(visible).text(name); err == nil {
				return text, nil
			}
		}
	}
	return "", class.at.errorf("cannot resolve the class name %s from the classes before it", class.name)
}

// addApplications adds to an ordered set. A name that starts with ~ is taken out.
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

// mappedClasses returns an entity that includes what class_mappings gives a node.
func (s *settings) mappedClasses(node *modelFile) (*entity, error) {
	name := node.name
	if s.MappingsMatchPath {
		if name = node.stem; !s.composeNodeName && !strings.Contains(name, "/") {
			name = "./" + name // as reclass has it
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

// fact stands for something about the node being resolved, so that _reclass_ is the same source for all of them.
type fact func(*Node) string

var automaticParameters = func() source {
	at := position{file: &modelFile{path: "the automatic parameters"}}
	entry := func(key string, value any) sourceEntry { return sourceEntry{key, source{value, at}} }
	mapOf := func(entries ...sourceEntry) *sourceMap { return &sourceMap{entries} }
	return source{mapOf(entry("_reclass_", mapOf(
		entry("name", mapOf(
			entry("full", fact(func(n *Node) string { return n.Name })),
			entry("short", fact(func(n *Node) string { return strings.Split(n.Name, ".")[0] })))),
		entry("environment", fact(func(n *Node) string { return n.Environment }))))), at}
}()

// earlyKey is the key that scalar_parameters names, if any.
func (s *settings) earlyKey() string {
	key, _ := s.ScalarParameters.(string)
	return key
}

// givenParameters are in place before a node's own classes: _reclass_, and the map that scalar_parameters names.
func (s *settings) givenParameters(own *entity) (given []source) {
	if s.AutomaticParameters {
		given = append(given, automaticParameters)
	}
	if key := s.earlyKey(); key != "" {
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
