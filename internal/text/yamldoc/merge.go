package yamldoc

import (
	"cmp"

	"go.yaml.in/yaml/v3"
)

// Unalias returns the node that an alias refers to. Any other node is returned as it is.
func Unalias(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

// IsMergeKey reports whether a key is YAML's merge key, <<, or an alias of it. A quoted "<<" is an ordinary key.
func IsMergeKey(key *yaml.Node) bool { return key.ShortTag() == "!!merge" }

// Entry is a key of a map and its value. Key and Value are the nodes as written, so either may be an alias.
type Entry[N comparable] struct {
	Name       N // what MapReader.Name returned for the key
	Key, Value *yaml.Node
}

// Merge is one map that a merge key brings in. For example, `<<: [*a, *b]` gives two Merges with the same Key and Value.
type Merge struct {
	Key, Value *yaml.Node // the << and its whole value
	Source     *yaml.Node // *a or *b, as written; nothing has checked yet that it is a map
}

// Order decides where merged entries go in the result, and what happens to a repeated key.
// In both orders a map's own key overrides a merged key, and in `<<: [*a, *b]` a key of a overrides the same key of b.
type Order int

const (
	// MergedFirst is the order of PyYAML, which Ansible and reclass use. The merged entries come before the map's own. In
	// `<<: [*a, *b]`, the entries of b come before those of a. A repeated key keeps its first position and Name, and takes
	// its last Key and Value. If a map has several merge keys, the last one wins.
	MergedFirst Order = iota
	// OwnFirst lists the map's own entries before the merged entries. In `<<: [*a, *b]`, the entries of a come before
	// those of b. If a key is repeated, only its first entry is kept. If a map has several merge keys, the first one wins.
	OwnFirst
)

// MapReader lists the entries of a YAML map with its merge keys resolved.
//
// MapReader does not guard against maps that merge each other in a cycle, or against aliases that multiply a small file
// into a huge one. The caller must detect those cases, and return an error from Merged or Count.
type MapReader[N comparable] struct {
	Order Order
	// Name is called for each of the map's own entries, and returns the name by which keys are compared. If keep is
	// false, the entry is left out.
	Name func(key, value *yaml.Node) (name N, keep bool, err error)
	// Merged is called for each merged map, and returns that map's entries, usually by calling Entries again.
	Merged func(Merge) ([]Entry[N], error)
	// Identity, if set, maps names that count as the same key to one value, as Python does with 1 and 1.0.
	Identity func(N) N
	// Count, if set, is called once the whole map has been read. It gets the numbers of own and of merged entries,
	// including the repeated ones.
	Count func(own, merged int) error
}

// Entries returns one entry for each distinct key of a mapping node. It calls Name and Merged in the order in which the
// keys are written, and returns the first error unchanged.
func (r MapReader[N]) Entries(mapping *yaml.Node) ([]Entry[N], error) {
	own := make([]Entry[N], 0, len(mapping.Content)/2)
	var merged []Entry[N]
	positions, mergedCount := map[N]int{}, 0
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		if !IsMergeKey(key) {
			name, keep, err := r.Name(key, value)
			if err != nil {
				return nil, err
			}
			if keep {
				own = append(own, Entry[N]{name, key, value})
			}
			continue
		}
		sources := mapping.Content[i+1 : i+2]
		if list := Unalias(value); list.Kind == yaml.SequenceNode {
			sources = list.Content
		}
		for j := range sources {
			if r.Order == MergedFirst {
				j = len(sources) - 1 - j
			}
			entries, err := r.Merged(Merge{key, value, sources[j]})
			if err != nil {
				return nil, err
			}
			// Repeats are dropped at once, so merging one large map many times takes no extra memory.
			merged = r.add(merged, positions, entries)
			mergedCount += len(entries)
		}
	}
	if r.Count != nil {
		if err := r.Count(len(own), mergedCount); err != nil {
			return nil, err
		}
	}
	if r.Order == MergedFirst && len(merged) > 0 {
		return r.add(merged, positions, own), nil
	}
	clear(positions)
	own = r.add(own[:0], positions, own) // drops repeats in place
	return r.add(own, positions, merged), nil
}

// add appends entries to a list. If the list already has an entry's key, r.Order decides which entry is kept. The
// positions map holds the index of each key in the list, and add keeps it up to date.
func (r MapReader[N]) add(list []Entry[N], positions map[N]int, entries []Entry[N]) []Entry[N] {
	for _, entry := range entries {
		id := entry.Name
		if r.Identity != nil {
			id = r.Identity(id)
		}
		switch i, repeated := positions[id]; {
		case !repeated:
			positions[id] = len(list)
			list = append(list, entry)
		case r.Order == MergedFirst:
			list[i].Key, list[i].Value = entry.Key, entry.Value
		}
	}
	return list
}
