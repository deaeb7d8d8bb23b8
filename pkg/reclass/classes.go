package reclass

import (
	"slices"
	"strings"
)

// walker lists a node's files in the order in which they merge: depth first, a class after those that it includes,
// and each only once.
type walker struct {
	model               *Model
	node                *Node
	parameters, exports []source
	merged              map[string]bool
	listed              map[string]bool // in node.Classes
	open                []string        // the classes being included, outermost first
	// settled counts the parameters that are in place before the node's current top-level class.
	settled int
}

func (m *Model) walk(node *Node, file *modelFile, own *entity) (*walker, error) {
	w := &walker{model: m, node: node, merged: map[string]bool{}, listed: map[string]bool{}}
	node.Classes = []string{}
	base, err := m.mappedClasses(node.Name, file)
	if err != nil {
		return nil, err
	}
	applications, err := w.merge(base, 0, []string{})
	if err != nil {
		return nil, err
	}
	w.parameters = append(w.parameters, m.settings.givenParameters(node, own))
	node.Applications, err = w.merge(own, 0, applications)
	return w, err
}

// merge adds an entity's classes and then the entity, and returns applications with theirs added.
// The entity's share of w.parameters begins at start.
func (w *walker) merge(e *entity, start int, applications []string) ([]string, error) {
	for _, class := range e.classes {
		if len(w.open) == 0 {
			w.settled = len(w.parameters)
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
	w.parameters, w.exports = append(w.parameters, e.parameters), append(w.exports, e.exports)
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
	file, found := w.model.classes[name]
	if !found {
		return nil, w.skip(name, at)
	}
	class, err := file.read()
	if err != nil {
		return nil, err
	}
	w.open = append(w.open, name)
	applications, err := w.merge(class, len(w.parameters), nil)
	w.open, w.merged[name] = w.open[:len(w.open)-1], true
	return applications, err
}

// skip passes over a missing class, if the settings allow it.
func (w *walker) skip(name string, at position) error {
	s := w.model.settings
	if matches, _ := s.skippable.MatchString(name); !matches || !s.SkipMissingClasses {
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
	parsed, err := parseText(class.name)
	if err != nil {
		return "", class.at.errorf("class name %s: %w", class.name, err)
	}
	t, hasReferences := parsed.(*template)
	if !hasReferences {
		return pythonStr(parsed), nil
	}
	for _, visible := range [][]source{siblings, w.parameters[:w.settled]} {
		if name, err := newResolver(w.model.settings, visible).text(t); err == nil {
			return name, nil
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
func (m *Model) mappedClasses(name string, file *modelFile) (*entity, error) {
	if m.settings.MappingsMatchPath {
		name = file.stem
	}
	e, at := &entity{}, position{file: m.settings.file}
	for _, mapping := range m.settings.mappings {
		classes, err := mapping.apply(name)
		if err != nil {
			return nil, at.errorf("class_mappings: %w", err)
		}
		for _, class := range classes {
			e.classes = append(e.classes, include{class, at})
		}
	}
	return e, nil
}

// givenParameters are in place before a node's own classes: _reclass_, and the map that scalar_parameters names.
func (s *settings) givenParameters(node *Node, own *entity) source {
	at := position{file: "the automatic parameters"}
	entry := func(key string, value any) sourceEntry { return sourceEntry{key, source{value, at}} }
	mapOf := func(entries ...sourceEntry) *sourceMap { return &sourceMap{entries} }

	given := mapOf()
	if s.AutomaticParameters {
		short, _, _ := strings.Cut(node.Name, ".")
		name := mapOf(entry("full", node.Name), entry("short", short))
		given = mapOf(entry("_reclass_", mapOf(entry("name", name), entry("environment", node.Environment))))
	}
	if key, _ := s.ScalarParameters.(string); key != "" {
		early := entry(key, mapOf())
		if parameters, ok := own.parameters.value.(*sourceMap); ok {
			if i := slices.IndexFunc(parameters.entries, func(e sourceEntry) bool { return e.key == key }); i >= 0 {
				early = parameters.entries[i]
			}
		}
		given.entries = append(given.entries, early)
	}
	return source{given, at}
}
