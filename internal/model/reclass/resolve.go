package reclass

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
)

// References can multiply a small model beyond any memory, or nest it without end.
const (
	maxSize   = 128 << 20 // of a node, roughly in bytes
	valueCost = 64        // what each value counts for, besides its text
	maxDepth  = 1000
	maxFaults = 100 // that an error lists
)

var (
	errCycle   = errors.New("infinite recursion: the references go round in a circle")
	errRunaway = errors.New("the references expand too far, or without end")
)

// fault is an error that has been recorded where it arose, so that its effects are not listed too.
type fault struct{ cause error }

func (f *fault) Error() string { return f.cause.Error() }

// missingError is a reference to a key that does not exist.
type missingError struct {
	reference string
	nested    bool // in the path of another reference
}

func (e *missingError) Error() string { return fmt.Sprintf("cannot resolve %.200s", e.reference) }

func asMissing(err error) *missingError {
	missing, _ := errors.AsType[*missingError](err)
	return missing
}

// resolver works out the values of one node.
type resolver struct {
	model    *Model
	settings *settings
	node     *Node        // nil while a base is made
	peers    []*modelFile // the nodes that queries look at; nil where there can be no query
	root     *cell        // of the parameters, where references start
	faults   []error
	warnings []string
	effects  map[*cell][]string // of each layer, if they are to be explained

	spent, depth int
	ranAway      *fault
}

func (w *walker) resolver(parameters []source) *resolver {
	return &resolver{model: w.model, settings: w.model.settings, node: w.node, root: newRoot(parameters)}
}

func (r *resolver) describe(c *cell, at position, err error) error {
	return at.errorf("%.200s: %w", c.path(r.settings.Syntax.Delimiter), err)
}

// report records a fault in a cell, unless it is the effect of another.
func (r *resolver) report(c *cell, at position, err error) error {
	if known, ok := errors.AsType[*fault](err); ok {
		return known
	}
	if r.ranAway != nil {
		return r.ranAway
	}
	f := &fault{r.describe(c, at, err)}
	if r.faults = append(r.faults, f.cause); errors.Is(err, errRunaway) {
		r.ranAway = f
	}
	return f
}

func (r *resolver) err() error {
	if !r.settings.groupErrors {
		return cmp.Or(r.faults...)
	}
	if more := len(r.faults) - maxFaults; more > 0 {
		return errors.Join(append(r.faults[:maxFaults:maxFaults], fmt.Errorf("and %d more", more))...)
	}
	return errors.Join(r.faults...)
}

func (r *resolver) spend(size int) error {
	if r.spent += size; r.spent > maxSize || r.depth > maxDepth || r.ranAway != nil {
		return errRunaway
	}
	return nil
}

// value returns a cell's scalar or *branch.
func (r *resolver) value(c *cell) (any, error) {
	switch c.state {
	case done:
		return c.value, nil
	case busy:
		return nil, errCycle
	case failed:
		return nil, c.value.(error)
	}
	if err := r.spend(0); err != nil {
		return nil, err
	}
	if b := r.inherit(c); b != nil {
		c.value, c.state = b, done
		return b, nil
	}
	c.state = busy
	r.depth++
	value, err := r.merge(c)
	r.depth--
	if err != nil {
		c.value, c.state = err, failed
		return nil, err
	}
	c.value, c.state = value, done
	return value, nil
}

// follow replaces the references in a layer of c. A reference that stands alone keeps the type of what it names.
func (r *resolver) follow(c *cell, value any) (any, error) {
	switch v := value.(type) {
	case *cell:
		return r.value(v)
	case fact:
		if r.node == nil {
			return nil, errPerNode
		}
		return v(r.node), nil
	case *query:
		if r.node == nil {
			return nil, errPerNode
		}
		return r.answer(c, v)
	case *template:
		if r.node == nil {
			return nil, errPerNode
		}
		if len(v.parts) == 1 {
			return r.lookUp(v.parts[0].path)
		}
		return r.text(v)
	}
	return value, nil
}

func (r *resolver) text(t *template) (string, error) {
	var (
		texts        = make([]string, 0, 8)
		firstMissing error
	)
	for _, p := range t.parts {
		text := p.text
		if p.path != nil {
			value, err := r.lookUp(p.path)
			// Read on after a missing key, which may be forgiven: a worse fault may follow.
			if missing := asMissing(err); missing != nil && !missing.nested {
				firstMissing = cmp.Or(firstMissing, err)
				continue
			}
			if err == nil {
				value, _, err = r.render(value)
			}
			if err != nil {
				return "", err
			}
			text = python.Str(value)
		}
		if err := r.spend(len(text)); err != nil {
			return "", err
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, ""), firstMissing
}

func (r *resolver) lookUp(reference *template) (any, error) {
	keys, err := r.keysOf(reference)
	if err != nil {
		return nil, err
	}
	return r.valueAt(keys)
}

// keysOf returns the path that a reference names.
func (r *resolver) keysOf(reference *template) ([]string, error) {
	if reference.keys != nil {
		return reference.keys, nil
	}
	path, err := r.text(reference)
	if missing := asMissing(err); missing != nil {
		missing.nested = true
	}
	return r.settings.Syntax.split(path), err
}

func (r *resolver) valueAt(keys []string) (any, error) {
	value, err := r.value(r.root)
	for i := 0; err == nil && i < len(keys); i++ {
		var child *cell
		// reclass takes a list index anywhere but at the end.
		if b, ok := value.(*branch); ok && (!b.isList() || i < len(keys)-1) {
			child = b.child(keys[i])
		}
		if child == nil {
			s := &r.settings.Syntax
			return nil, &missingError{reference: s.Reference[0] + strings.Join(keys, s.Delimiter) + s.Reference[1]}
		}
		value, err = r.value(child)
	}
	return value, err
}

func (b *branch) child(key string) *cell {
	if !b.isList() {
		if i, found := b.keys.Find(key); found {
			return b.cells[i]
		}
		return nil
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
	dict, _ := value.(*python.Dict)
	return (*Map)(dict)
}

func (r *resolver) renderCell(c *cell) (rendered any, size int, err error) {
	value, err := r.value(c)
	if err == nil {
		rendered, size, err = r.render(value)
	}
	if err != nil {
		return nil, 0, r.report(c, c.lastSet(), err)
	}
	return rendered, size, nil
}

// render resolves a value to its full depth, and returns it as a value of package python, with its size.
func (r *resolver) render(value any) (any, int, error) {
	switch v := value.(type) {
	case string:
		return value, valueCost + len(v), nil
	case python.Bytes:
		return value, valueCost + len(v), nil
	case *branch:
		if v.state == fresh {
			r.renderBranch(v)
		}
		switch v.state {
		case busy:
			return nil, 0, errCycle
		case failed:
			return nil, 0, v.rendered.(error)
		}
		return v.rendered, v.size, nil
	}
	return value, valueCost, nil
}

func (r *resolver) renderBranch(b *branch) {
	b.state, b.size = busy, valueCost
	r.depth++
	values := make([]any, len(b.cells))
	var first error
	for i, c := range b.cells {
		value, size, err := r.renderCell(c)
		if values[i], b.size = value, b.size+size; first == nil {
			first = err
		}
	}
	r.depth--
	switch {
	case first != nil:
		b.state, b.rendered = failed, first
	case b.size > maxSize:
		b.state, b.rendered = failed, errRunaway
	case b.isList():
		b.state, b.rendered = done, values
	default:
		b.state, b.rendered = done, b.keys.With(values)
	}
}
