package reclass

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// References can multiply a small model beyond any memory, or nest it without end.
const (
	maxSize   = 128 << 20 // of a node, roughly in bytes
	valueCost = 64        // what each value counts for, besides its text
	maxDepth  = 1000
	maxFaults = 20 // that an error lists
)

var (
	// errReported stands for a fault that has been recorded where it arose, so that its effects are not listed too.
	errReported = errors.New("reported")
	errCycle    = errors.New("the references go round in a circle")
	errRunaway  = errors.New("the references expand too far, or without end")
)

// missingError is a reference to a key that does not exist.
type missingError struct {
	path   string
	nested bool // in the path of another reference
}

func (e *missingError) Error() string { return "cannot resolve ${" + e.path + "}" }

// resolver works out the values of one node.
type resolver struct {
	settings *settings
	root     *cell // of the parameters, where references start
	faults   []error
	warnings []string

	spent, depth int
	ranAway      bool
}

func newResolver(s *settings, parameters []source) *resolver {
	return &resolver{settings: s, root: newRoot(parameters)}
}

// report records a fault in a cell, unless it is the effect of another.
func (r *resolver) report(c *cell, at position, err error) error {
	if !errors.Is(err, errReported) && !r.ranAway {
		r.faults = append(r.faults, at.errorf("%.200s: %w", c.path(), err))
	}
	r.ranAway = r.ranAway || errors.Is(err, errRunaway)
	return errReported
}

func (r *resolver) err() error {
	if more := len(r.faults) - maxFaults; more > 0 {
		return errors.Join(append(r.faults[:maxFaults:maxFaults], fmt.Errorf("and %d more", more))...)
	}
	return errors.Join(r.faults...)
}

func (r *resolver) spend(size int) error {
	if r.spent += size; r.spent > maxSize || r.depth > maxDepth || r.ranAway {
		return errRunaway
	}
	return nil
}

// value returns a cell's scalar or *branch.
func (r *resolver) value(c *cell) (any, error) {
	switch c.state {
	case busy:
		return nil, errCycle
	case failed:
		return nil, errReported
	case fresh:
		if err := r.spend(0); err != nil {
			return nil, err
		}
		c.state = busy
		r.depth++
		value, err := r.merge(c)
		r.depth--
		if err != nil {
			c.state = failed
			return nil, err
		}
		c.value, c.state = value, done
	}
	return c.value, nil
}

// follow replaces the references in a layer's value. A reference that stands alone keeps the type of what it names.
func (r *resolver) follow(value any) (any, error) {
	switch v := value.(type) {
	case *cell:
		return r.value(v)
	case *template:
		if len(v.parts) == 1 {
			return r.lookUp(v.parts[0].path)
		}
		text, err := r.text(v)
		if err != nil {
			return nil, err
		}
		return text, nil
	}
	return value, nil
}

func (r *resolver) text(t *template) (string, error) {
	var out strings.Builder
	var firstMissing error
	for _, p := range t.parts {
		text := p.text
		if p.path != nil {
			value, err := r.lookUp(p.path)
			// Read on after a missing key, which may be forgiven: a worse fault may follow.
			if missing := (*missingError)(nil); errors.As(err, &missing) && !missing.nested {
				if firstMissing == nil {
					firstMissing = err
				}
				continue
			}
			if err == nil {
				_, _, err = r.render(value)
			}
			if err != nil {
				return "", err
			}
			text = pythonStr(value)
		}
		if err := r.spend(len(text)); err != nil {
			return "", err
		}
		out.WriteString(text)
	}
	return out.String(), firstMissing
}

func (r *resolver) lookUp(reference *template) (any, error) {
	path, err := r.text(reference)
	if missing := (*missingError)(nil); errors.As(err, &missing) {
		missing.nested = true
	}
	if err != nil {
		return nil, err
	}
	value, err := r.value(r.root)
	for keys := strings.Split(path, ":"); err == nil && len(keys) > 0; keys = keys[1:] {
		b, _ := value.(*branch)
		// reclass takes a list index anywhere but at the end.
		if b == nil || (b.isList && len(keys) == 1) || b.child(keys[0]) == nil {
			return nil, &missingError{path: path}
		}
		value, err = r.value(b.child(keys[0]))
	}
	return value, err
}

func (b *branch) child(key string) *cell {
	if !b.isList {
		return b.byName[key]
	}
	i, err := strconv.Atoi(key)
	if i < 0 {
		i += len(b.cells)
	}
	if err != nil || i < 0 || i >= len(b.cells) {
		return nil
	}
	return b.cells[i]
}

// renderRoot returns a whole tree, or nil if it has recorded faults.
func (r *resolver) renderRoot(root *cell) *Map {
	value, _, _ := r.renderCell(root)
	m, _ := value.(*Map)
	return m
}

func (r *resolver) renderCell(c *cell) (rendered any, size int, err error) {
	value, err := r.value(c)
	if err == nil {
		rendered, size, err = r.render(value)
	}
	if err != nil {
		return nil, 0, r.report(c, c.layers[len(c.layers)-1].at, err)
	}
	return rendered, size, nil
}

// render resolves a value to its full depth, and returns it as callers see it, with its size.
func (r *resolver) render(value any) (any, int, error) {
	switch v := value.(type) {
	case string:
		return value, valueCost + len(v), nil
	case timestamp:
		return string(v), valueCost, nil
	case binary:
		return string(v), valueCost + len(v), nil
	case *branch:
		err := r.renderBranch(v)
		return v.rendered, v.size, err
	}
	return value, valueCost, nil
}

func (r *resolver) renderBranch(b *branch) error {
	switch b.state {
	case done:
		return nil
	case busy:
		return errCycle
	case failed:
		return errReported
	}
	b.state, b.size = busy, valueCost
	r.depth++
	values, outcome := make([]any, len(b.cells)), done
	for i, c := range b.cells {
		value, size, err := r.renderCell(c)
		if values[i], b.size = value, b.size+size; err != nil {
			outcome = failed
		}
	}
	r.depth--
	switch b.state = outcome; {
	case outcome == failed:
		return errReported
	case b.size > maxSize:
		b.state = failed
		return errRunaway
	case b.isList:
		b.rendered = values
	default:
		b.rendered = newMap(b.cells, values)
	}
	return nil
}
