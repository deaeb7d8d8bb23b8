package reclass

import (
	"errors"
	"slices"
	"strings"
	"sync"
)

// bases lets nodes with the same classes share their merging.
//
// A base is the parameters of a list of classes, resolved as far as can be without following a reference. It never
// changes. A node takes from it as they are the subtrees that hold no reference and that its own file leaves alone.
// For the other keys it has cells of its own, with all their layers, so a base is only ever a short cut.
type bases struct {
	mu        sync.Mutex
	byClasses map[string]func() *cell // nil for a list that one node has asked for
	built     int
}

// maxBases bounds the memory of a model in which few nodes are alike.
const maxBases = 128

// errPerNode stops the making of a base at a reference.
var errPerNode = &fault{errors.New("depends on the node")}

// of returns the root of the base for a node's classes, or nil. It is made for the second node that asks.
func (b *bases) of(w *walker) *cell {
	if w.model.settings.earlyKey() != "" {
		return nil // the node's own file comes before its classes
	}
	classes := w.parameters
	if n := len(classes); n > 0 && classes[n-1].at.file == w.file {
		classes = classes[:n-1]
	}
	var key strings.Builder
	for _, class := range classes {
		key.WriteString(class.at.file.path)
		key.WriteByte(0)
	}
	b.mu.Lock()
	base, asked := b.byClasses[key.String()]
	switch {
	case b.byClasses == nil:
		b.byClasses = map[string]func() *cell{key.String(): nil}
	case !asked:
		b.byClasses[key.String()] = nil
	case base == nil && b.built < maxBases:
		base = sync.OnceValue(func() *cell {
			r := &resolver{model: w.model, settings: w.model.settings, root: newRoot(classes)}
			r.renderRoot(r.root)
			return r.root
		})
		b.byClasses[key.String()], b.built = base, b.built+1
	}
	b.mu.Unlock()
	if base == nil {
		return nil
	}
	return base()
}

// inherit returns the branch of a cell, if the shared one serves as it is or needs only more maps merged into it.
func (r *resolver) inherit(c *cell) *branch {
	if c.shared == nil {
		return nil
	}
	base, _ := c.shared.value.(*branch)
	own := c.layers[len(c.shared.layers):]
	if base == nil || (len(own) > 0 && slices.ContainsFunc(c.layers, isNoPlainMap)) {
		return nil
	}
	b := &branch{keys: base.keys, cells: slices.Clone(base.cells)}
	open := 0
	for _, child := range b.cells {
		if !child.isFinal() {
			open++
		}
	}
	cells := make([]cell, 0, open)
	for i, child := range b.cells {
		if !child.isFinal() {
			cells = append(cells, cell{parent: c, key: child.key, layers: slices.Clip(child.layers), shared: child})
			b.cells[i] = &cells[len(cells)-1]
		}
	}
	j := joiner{branch: b, syntax: &r.settings.Syntax, parent: c, borrowed: true}
	for _, l := range own {
		j.addAll(l.source)
	}
	return b
}

func isNoPlainMap(l layer) bool {
	_, isMap := l.value.(*sourceMap)
	return !isMap || l.verbatim
}

// isFinal tells whether a cell is resolved to its full depth, so that nothing writes to it again.
func (c *cell) isFinal() bool {
	b, isBranch := c.value.(*branch)
	return c.state == done && (!isBranch || b.state == done)
}
