package reclass

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// entity is the parsed content of a node or class file. It is never modified, so all nodes can share the entities of
// their classes.
type entity struct {
	classes      []include
	applications []string
	environment  string
	// parameters and exports hold a *sourceMap, or nil.
	parameters, exports source
}

// include is one entry in the classes list of a file.
type include struct {
	name   string // with a relative name made absolute, but with references unresolved
	parsed any    // a string, or a *template if the name has references
	at     position
}

func (s *settings) parseEntity(file *modelFile, data []byte) (*entity, error) {
	e := &entity{}
	top, err := parseDocument(file, data)
	if top == nil {
		return e, err
	}
	d := &decoder{syntax: &s.Syntax, file: file, anchors: map[*yaml.Node]*anchor{}}
	if top.Kind != yaml.MappingNode {
		return nil, d.malformed(top, "expected a map with keys such as classes and parameters")
	}
	sections, err := d.pairs(top)
	if err != nil {
		return nil, err
	}
	for _, section := range sections {
		switch section.Name {
		case "classes":
			var names []include
			names, err = d.names(section)
			if err == nil {
				e.classes, err = s.includes(names, file.name)
			}
		case "applications":
			var names []include
			names, err = d.names(section)
			for _, application := range names {
				e.applications = append(e.applications, application.name)
			}
		case "parameters":
			e.parameters, err = d.tree(section)
		case "exports":
			e.exports, err = d.tree(section)
		case "environment":
			var environment source
			environment, err = d.decode(section.Value)
			if environment.value != nil {
				e.environment = yamldoc.Unalias(section.Value).Value
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return e, nil
}

// includes validates a list of classes, drops repeats, and makes relative names absolute. own is the name of the node
// or class that has the list. Each leading dot removes one segment from own, so in class a.b.c the name ..d means a.d.
func (s *settings) includes(listed []include, own string) (classes []include, err error) {
	segments := strings.Split(own, ".")
	for _, class := range listed {
		if strings.ContainsAny(class.name, " /") {
			return nil, class.at.errorf("the class name %q holds a space or a slash; separate its parts with dots", class.name)
		}
		rest := strings.TrimLeft(class.name, ".")
		if dots := len(class.name) - len(rest); dots > 0 {
			kept := segments[:max(len(segments)-dots, 0)]
			class.name = strings.Join(append(slices.Clip(kept), rest), ".")
		}
		if class.parsed, err = s.Syntax.parse(class.name); err != nil {
			return nil, class.at.errorf("class name %s: %w", class.name, err)
		}
		if !slices.ContainsFunc(classes, func(other include) bool { return other.name == class.name }) {
			classes = append(classes, class)
		}
	}
	return classes, nil
}

// tree decodes the parameters or exports section, which must be a map or null.
func (d *decoder) tree(section pair) (source, error) {
	tree, err := d.decode(section.Value)
	if _, isMap := tree.value.(*sourceMap); err == nil && !isMap && tree.value != nil {
		err = d.malformed(section.Value, "%s must be a map", section.Name)
	}
	return tree, err
}

// names decodes the classes or applications section, which must be a list of names or null.
func (d *decoder) names(section pair) ([]include, error) {
	list := yamldoc.Unalias(section.Value)
	if list.ShortTag() == "!!null" {
		return nil, nil
	}
	if list.Kind != yaml.SequenceNode {
		return nil, d.malformed(list, "%s must be a list", section.Name)
	}
	var names []include
	for _, n := range list.Content {
		value, _ := d.scalar(yamldoc.Unalias(n))
		name, _ := value.(string)
		if name == "" {
			return nil, d.malformed(n, "each entry of %s must be a name", section.Name)
		}
		names = append(names, include{name: name, at: d.at(n)})
	}
	return names, nil
}

// position is a place in a file. The line is 0 if it is not known.
type position struct {
	file *modelFile
	line int
}

func (p position) String() string {
	if p.line == 0 {
		return p.file.path
	}
	return fmt.Sprintf("%s:%d", p.file.path, p.line)
}

func (p position) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}
