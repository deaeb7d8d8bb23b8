package reclass

import (
	"errors"
	"slices"
	"sync"
)

// baseCache lets nodes whose class lists start with the same classes share the work of merging those classes.
//
// A base is the merged parameters of a list of classes, resolved as far as possible without following a reference. A
// base is never modified once built. A node reuses each subtree of the base that has no references and that the node's
// remaining files do not touch. For every other key the node gets its own cell with all the layers. So a base only
// saves time, and never changes a result.
type baseCache struct {
	mu    sync.Mutex
	next  map[link]*prefix // a trie of the class lists seen so far
	built int              // the number of bases
}

// prefix is a vertex of the trie. It represents the first few classes of a class list, and may have a base for them.
type prefix struct{ base func() *cell }

// link is an edge of the trie: a prefix, and the class that follows it.
type link struct {
	after *prefix
	class *modelFile
}

// maxBases limits the cache's memory in a model whose nodes have many different class lists.
const maxBases = 128

// errPerNode marks a value that cannot be resolved in the cache that nodes share, because the result depends on the
// node.
var errPerNode = &reportedError{errors.New("depends on the node")}

// lookUp returns the cached merge (the base) of as many of a node's first classes as possible. It returns nil if no
// base fits the node.
func (b *baseCache) lookUp(w *walker) *cell {
	if w.model.settings.scalarParametersKey() != "" {
		return nil // with scalar_parameters, part of the node's own file is merged before its classes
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

// find adds a class list to the trie, and finds the longest prefix of the list that an earlier node also had. It
// returns a function that gives the merged parameters (the base) of that prefix. Once maxBases bases exist, find uses
// the longest prefix that already has a base. The result is nil if there is no such prefix.
func (b *baseCache) find(m *Model, classes []source) (base func() *cell) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = map[link]*prefix{}
	}
	var last, common *prefix
	length := 0
	for i, class := range classes {
		step := link{last, class.at.file}
		last = b.next[step]
		if last == nil {
			last = &prefix{}
			b.next[step] = last
			continue
		}
		common, length = last, i+1
		if last.base != nil {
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

// inherit builds a cell's map or list from the cached merge that nodes share, instead of merging every file's value
// again. That works if the node's remaining files do not set the cell, or if every file gives it a plain map. Otherwise
// inherit returns nil.
func (r *resolver) inherit(c *cell) *branch {
	if c.shared == nil {
		return nil
	}
	base, _ := c.shared.value.(*branch)
	own := c.layers[len(c.shared.layers):]
	if base == nil || (len(own) > 0 && slices.ContainsFunc(c.layers, needsFullMerge)) {
		return nil
	}
	b := &branch{keys: base.keys, cells: slices.Clone(base.cells)}
	unfinished := 0
	for _, child := range b.cells {
		if !child.isFinal() {
			unfinished++
		}
	}
	cells := make([]cell, 0, unfinished)
	for i, child := range b.cells {
		if !child.isFinal() {
			cells = append(cells, cell{parent: c, key: child.key, layers: slices.Clip(child.layers), shared: child})
			b.cells[i] = &cells[len(cells)-1]
		}
	}
	j := joiner{branch: b, syntax: &r.settings.Syntax, parent: c, keysShared: true}
	for _, l := range own {
		j.addAll(l.source)
	}
	return b
}

// needsFullMerge reports whether a file's value prevents inherit from reusing the cached merge. The cache can only be
// extended with a map that is written out in the file, under a key that has no ~ or = prefix.
func needsFullMerge(l layer) bool {
	_, isMap := l.value.(*sourceMap)
	return !isMap || l.verbatim
}

// isFinal reports whether a cell and everything in it is resolved. Such a cell is never written again, so nodes can
// share it.
func (c *cell) isFinal() bool {
	b, isBranch := c.value.(*branch)
	return c.state == done && (!isBranch || b.state == done)
}
