package modeltext

import (
	"cmp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

func isBlock(n *yaml.Node) bool { return len(n.Content) > 0 && n.Style&yaml.FlowStyle == 0 }

func isBlockMap(n *yaml.Node) bool { return n.Kind == yaml.MappingNode && isBlock(n) }

// find returns the index of a key in m.Content, or -1. If the key is repeated, find returns the last occurrence.
func find(m *yaml.Node, name string) int {
	for i := len(m.Content) - 2; i >= 0; i -= 2 {
		if nameOf(m.Content[i]) == name {
			return i
		}
	}
	return -1
}

func without(entries []*yaml.Node, name string) (kept []*yaml.Node) {
	for entry := range slices.Chunk(entries, 2) {
		if nameOf(entry[0]) != name {
			kept = append(kept, entry...)
		}
	}
	return kept
}

// change sets the value at a path below n, or removes the entry if value is nil. It creates missing maps along the
// path, and converts each map on the path to block style.
func change(n *yaml.Node, path []string, value *yaml.Node) (_ *yaml.Node, err error) {
	switch {
	case len(path) == 0:
		return replaceValue(n, value), nil
	case n == nil:
		n = &yaml.Node{Kind: yaml.MappingNode}
	case n.Tag == "!!null":
		n = &yaml.Node{Kind: yaml.MappingNode, LineComment: n.LineComment}
	case n.Kind == yaml.AliasNode:
		return nil, errorAt(n, "the key is inside an alias; edit the file by hand")
	case n.Kind != yaml.MappingNode:
		return nil, errorAt(n, "a parent of the key is not a map")
	}
	n.Style = 0
	if value == nil && len(path) == 1 {
		n.Content = without(n.Content, path[0])
		return n, nil
	}
	i := find(n, path[0])
	if i < 0 {
		i, n.Content = len(n.Content), append(n.Content, text(path[0]), nil)
	}
	n.Content[i+1], err = change(n.Content[i+1], path[1:], value)
	return n, err
}

// replaceValue returns a node with the data of fresh. For each key or list item that old also has, the result keeps
// old's comments. Keys that old has stay in old's order.
func replaceValue(old, fresh *yaml.Node) *yaml.Node {
	if old == nil {
		return fresh
	}
	if sameData(old, fresh) {
		return old
	}
	result := *fresh
	result.HeadComment, result.LineComment = old.HeadComment, old.LineComment
	result.Content = slices.Clone(fresh.Content)
	switch {
	case old.Kind == yaml.SequenceNode && fresh.Kind == yaml.SequenceNode:
		unused := slices.Clone(old.Content)
		for i, item := range fresh.Content {
			if j := slices.IndexFunc(unused, func(n *yaml.Node) bool { return sameData(n, item) }); j >= 0 {
				result.Content[i] = unused[j]
				unused = slices.Delete(unused, j, j+1)
			}
		}
	case old.Kind == yaml.MappingNode && fresh.Kind == yaml.MappingNode:
		var kept []*yaml.Node
		for entry := range slices.Chunk(old.Content, 2) {
			if i := find(&result, nameOf(entry[0])); i >= 0 {
				kept = append(kept, entry[0], replaceValue(entry[1], result.Content[i+1]))
				result.Content = slices.Delete(result.Content, i, i+2)
			}
		}
		result.Content = append(kept, result.Content...)
	}
	return &result
}

// prepareForEncoder adjusts the comments of n and its descendants before they are encoded. It drops the comments below
// a node (foot comments), because those may lie outside the lines being replaced and would then appear twice. It also
// moves each entry's end-of-line comment to the node where the encoder looks for it.
func prepareForEncoder(n *yaml.Node) {
	n.FootComment = ""
	if yamldoc.IsMergeKey(n) {
		n.Tag = "" // or the encoder would write "!!merge <<"
	}
	for i, child := range n.Content {
		prepareForEncoder(child)
		if n.Kind != yaml.MappingNode || i%2 == 0 {
			continue
		}
		key := n.Content[i-1]
		comment := cmp.Or(key.LineComment, child.LineComment)
		if isBlock(child) {
			key.LineComment, child.LineComment = comment, ""
		} else {
			key.LineComment, child.LineComment = "", comment
		}
	}
}
