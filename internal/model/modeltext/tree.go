package modeltext

import (
	"cmp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

func isBlock(n *yaml.Node) bool { return len(n.Content) > 0 && n.Style&yaml.FlowStyle == 0 }

func isBlockMap(n *yaml.Node) bool { return n.Kind == yaml.MappingNode && isBlock(n) }

// find returns the index of a key in a map, or -1. Of a repeated key the last one counts.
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

// change sets a path below a node or, given no value, removes it. It makes the maps on the way, and gives each a line
// for every key.
func change(n *yaml.Node, path []string, value *yaml.Node) (_ *yaml.Node, err error) {
	switch {
	case len(path) == 0:
		return graft(n, value), nil
	case n == nil:
		n = &yaml.Node{Kind: yaml.MappingNode}
	case n.Tag == "!!null":
		n = &yaml.Node{Kind: yaml.MappingNode, LineComment: n.LineComment}
	case n.Kind == yaml.AliasNode:
		return nil, faultAt(n, "it is inside an alias; edit it by hand")
	case n.Kind != yaml.MappingNode:
		return nil, faultAt(n, "what should hold it is not a map")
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

// graft returns a node with the data of fresh, and the comments and order of old wherever the two have a part in common.
func graft(old, fresh *yaml.Node) *yaml.Node {
	if old == nil {
		return fresh
	}
	if same(old, fresh) {
		return old
	}
	grafted := *fresh
	grafted.HeadComment, grafted.LineComment = old.HeadComment, old.LineComment
	switch grafted.Content = slices.Clone(fresh.Content); {
	case old.Kind == yaml.SequenceNode && fresh.Kind == yaml.SequenceNode:
		unused := slices.Clone(old.Content)
		for i, item := range fresh.Content {
			if j := slices.IndexFunc(unused, func(n *yaml.Node) bool { return same(n, item) }); j >= 0 {
				grafted.Content[i] = unused[j]
				unused = slices.Delete(unused, j, j+1)
			}
		}
	case old.Kind == yaml.MappingNode && fresh.Kind == yaml.MappingNode:
		var kept []*yaml.Node
		for entry := range slices.Chunk(old.Content, 2) {
			if i := find(&grafted, nameOf(entry[0])); i >= 0 {
				kept = append(kept, entry[0], graft(entry[1], grafted.Content[i+1]))
				grafted.Content = slices.Delete(grafted.Content, i, i+2)
			}
		}
		grafted.Content = append(kept, grafted.Content...)
	}
	return &grafted
}

// tidy prepares nodes for the encoder. It drops the comments that follow a node, which may lie outside the lines that
// are replaced, and hangs the comment of an entry's line where the encoder looks for it.
func tidy(n *yaml.Node) {
	n.FootComment = ""
	if yamldoc.IsMergeKey(n) {
		n.Tag = "" // or the encoder would write "!!merge <<"
	}
	for i, child := range n.Content {
		if tidy(child); n.Kind == yaml.MappingNode && i%2 == 1 {
			key := n.Content[i-1]
			comment := cmp.Or(key.LineComment, child.LineComment)
			if key.LineComment, child.LineComment = "", comment; isBlock(child) {
				key.LineComment, child.LineComment = comment, ""
			}
		}
	}
}
