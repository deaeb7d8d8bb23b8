package reclass

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/model/python"
	"github.com/muster-fleet/muster/internal/text/brief"
)

// These limits stop a small model from using all memory, or recursing forever, through its references.
const (
	maxSize   = 128 << 20 // the size of one resolved node, roughly in bytes
	valueCost = 64        // the size counted for each value, in addition to its text
	maxDepth  = 1000      // how deeply values and references may nest
	maxErrors = 100       // how many errors are listed for one node
)

var (
	errCycle    = errors.New("infinite recursion: the references go round in a circle")
	errTooLarge = errors.New("the references expand too far: the node is too large or too deeply nested")
)

// reportedError wraps an error that has already been recorded in resolver.errs. A value that depends on the failed
// value returns this same error without recording it again. So only the root cause is listed.
type reportedError struct{ cause error }

func (f *reportedError) Error() string { return f.cause.Error() }

// missingError means that a reference names a key that does not exist.
type missingError struct {
	reference string
	nested    bool // the reference is inside another, as ${b} is in ${a:${b}}
}

func (e *missingError) Error() string { return fmt.Sprintf("cannot resolve %.200s", e.reference) }

func asMissing(err error) *missingError {
	missing, _ := errors.AsType[*missingError](err)
	return missing
}

// resolver computes the values of one node.
type resolver struct {
	model    *Model
	settings *settings
	node     *Node        // nil while merging classes for the cache that nodes share; see baseCache
	peers    []*modelFile // the nodes that queries can see; nil if queries are not allowed
	root     *cell        // the root of the parameters, where references are looked up
	errs     []error
	warnings []string
	effects  map[*cell][]string // the effect of each merged value, such as "replaces"; nil except during Explain

	spent, depth int            // checked against maxSize and maxDepth
	limitErr     *reportedError // set once either limit is exceeded
}

func (w *walker) resolver(parameters []source) *resolver {
	return &resolver{model: w.model, settings: w.model.settings, node: w.node, root: newRoot(parameters)}
}

func (r *resolver) describe(c *cell, at position, err error) error {
	return at.errorf("%.200s: %w", c.path(r.settings.Syntax.Delimiter), err)
}

// report records an error in a cell, and returns it as a *reportedError. It does not record an error that was already
// reported, nor any error after a limit has been exceeded.
func (r *resolver) report(c *cell, at position, err error) error {
	if known, ok := errors.AsType[*reportedError](err); ok {
		return known
	}
	if r.limitErr != nil {
		return r.limitErr
	}
	f := &reportedError{r.describe(c, at, err)}
	r.errs = append(r.errs, f.cause)
	if errors.Is(err, errTooLarge) {
		r.limitErr = f
	}
	return f
}

func (r *resolver) err() error {
	if !r.settings.groupErrors {
		return cmp.Or(r.errs...)
	}
	return brief.Errors(r.errs, maxErrors)
}

// spend adds to the size of the node, and fails if a limit has been exceeded.
func (r *resolver) spend(size int) error {
	r.spent += size
	if r.spent > maxSize || r.depth > maxDepth || r.limitErr != nil {
		return errTooLarge
	}
	return nil
}

// value returns a cell's value, which is a scalar or a *branch. The first call merges the cell's layers.
func (r *resolver) value(c *cell) (any, error) {
	switch c.state {
	case done:
		return c.value, nil
	case inProgress:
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
	c.state = inProgress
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

// follow resolves the references or the inventory query in a value that one file gives c. If the value is just one
// reference, the result has the type of the referenced value. Otherwise references are expanded into a string.
func (r *resolver) follow(c *cell, value any) (any, error) {
	switch v := value.(type) {
	case *cell:
		return r.value(v)
	case nodeProperty:
		if r.node == nil {
			return nil, errPerNode
		}
		return v(r.node), nil
	case *query:
		if r.node == nil {
			return nil, errPerNode
		}
		return r.runQuery(c, v)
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

// text expands the references in a template into a string.
func (r *resolver) text(t *template) (string, error) {
	var (
		texts        = make([]string, 0, 8)
		firstMissing error
	)
	for _, p := range t.parts {
		text := p.text
		if p.path != nil {
			value, err := r.lookUp(p.path)
			// A missing key is only a warning if a later value replaces this one. So keep going, because a later part of the
			// template may have an error that must not be hidden.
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
		// reclass accepts a list index anywhere in a path except at the end.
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

// renderRoot renders a whole tree. If that fails, it returns nil and the errors are in r.errs.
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

// render resolves a value and everything in it. It returns a value of package python, and the size of that value.
func (r *resolver) render(value any) (any, int, error) {
	switch v := value.(type) {
	case string:
		return value, valueCost + len(v), nil
	case python.Bytes:
		return value, valueCost + len(v), nil
	case *branch:
		if v.state == notStarted {
			r.renderBranch(v)
		}
		switch v.state {
		case inProgress:
			return nil, 0, errCycle
		case failed:
			return nil, 0, v.rendered.(error)
		}
		return v.rendered, v.size, nil
	}
	return value, valueCost, nil
}

func (r *resolver) renderBranch(b *branch) {
	b.state, b.size = inProgress, valueCost
	r.depth++
	values := make([]any, len(b.cells))
	var first error
	for i, c := range b.cells {
		value, size, err := r.renderCell(c)
		values[i] = value
		b.size += size
		if first == nil {
			first = err
		}
	}
	r.depth--
	switch {
	case first != nil:
		b.state, b.rendered = failed, first
	case b.size > maxSize:
		b.state, b.rendered = failed, errTooLarge
	case b.isList():
		b.state, b.rendered = done, values
	default:
		b.state, b.rendered = done, b.keys.With(values)
	}
}
