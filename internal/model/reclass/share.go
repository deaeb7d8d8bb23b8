package reclass

import (
	"errors"
	"slices"
	"sync"
)

// bases lets nodes whose lists of classes start alike share the merging of those classes.
//
// A base is the parameters of a list of classes, resolved as far as can be without following a reference. It never
// changes. A node takes from it as they are the subtrees that hold no reference and that its own file leaves alone.
// For the other keys it has cells of its own, with all their layers, so a base is only ever a short cut.
type bases struct {
	mu    sync.Mutex
	next  map[link]*prefix // a trie of the lists of the nodes so far
	built int
}

// prefix is the start of some node's list of classes.
type prefix struct{ base func() *cell }

type link struct {
	after *prefix
	class *modelFile
}

// maxBases bounds the memory of a model in which few nodes are alike.
const maxBases = 128

// errPerNode stops the making of a base at a reference.
var errPerNode = &fault{errors.New("depends on the node")}

// of returns the root of the longest base that a node can use, or nil.
func (b *bases) of(w *walker) *cell {
	if w.model.settings.earlyKey() != "" {
		return nil // the node's own file comes before its classes
	}
	classes := w.parameters
	if n := len(classes); n > 0 && classes[n-1].at.file == w.file {
		classes = classes[:n-1]
	}
	if base := b.find(w.model, classes); base != nil {
		return base()
	}
	return nil
}

// find notes a list of classes, and provides a base for as much of it as an earlier node had too.
func (b *bases) find(m *Model, classes []source) (base func() *cell) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = map[link]*prefix{}
	}
	var last, common *prefix
	length := 0
	for i, class := range classes {
		step := link{last, class.at.file}
		if last = b.next[step]; last == nil {
			last = &prefix{}
			b.next[step] = last
		} else if common, length = last, i+1; last.base != nil {
			base = last.base
		}
	}
	if common != nil && common.base == nil && b.built < maxBases {
		b.built++
		common.base = sync.OnceValue(func() *cell {
			r := &resolver{model: m, settings: m.settings, root: newRoot(classes[:length])}
			r.renderRoot(r.root)
			return r.root
		})
		return common.base
	}
	return base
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
