package ownership

import (
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

// Prune predicts what an apply would store once the field owners had been changed. It is for --check, which must not
// change the owners. It returns a copy of the dry run's result, without the fields that the server would remove. The
// copy lacks any defaults that the server would then fill in again.
func (t Transfer) Prune(applied *cluster.Object) *cluster.Object {
	pruned := applied.DeepCopy()
	for path := range t.dropped.Difference(t.kept).All() {
		below := t.kept
		for _, step := range path {
			below = below.WithPrefix(step)
		}
		// A list item is removed as a whole. A field is kept if anything inside it still has an owner, or if it is part of a
		// list item's key.
		if isItem := path[len(path)-1].FieldName == nil; isItem || (below.Empty() && !isKeyOfItem(path)) {
			without(pruned.Object, path)
		}
	}
	return pruned
}

// isKeyOfItem reports whether a path ends in a field that identifies a list item, such as a port's protocol.
func isKeyOfItem(path fieldpath.Path) bool {
	if len(path) < 2 || path[len(path)-2].Key == nil {
		return false
	}
	name := *path[len(path)-1].FieldName
	return slices.ContainsFunc(*path[len(path)-2].Key, func(key value.Field) bool { return key.Name == name })
}

// without removes the value at path from node, and returns the node. A map is changed in place. A list may be replaced,
// so the caller must use the result.
func without(node any, path fieldpath.Path) any {
	step, last := path[0], len(path) == 1
	switch node := node.(type) {
	case map[string]any:
		switch {
		case step.FieldName == nil:
		case last:
			delete(node, *step.FieldName)
		case node[*step.FieldName] != nil:
			node[*step.FieldName] = without(node[*step.FieldName], path[1:])
		}
	case []any:
		switch i := slices.IndexFunc(node, selects(step)); {
		case i < 0:
		case last:
			return slices.Delete(node, i, i+1)
		default:
			node[i] = without(node[i], path[1:])
		}
	}
	return node
}

// firstWithValue returns the first of the paths that has a value in o, or nil. An empty map, such as `resources: {}`,
// does not count as a value.
func firstWithValue(o *cluster.Object, paths *fieldpath.Set) fieldpath.Path {
	for path := range paths.All() {
		var node any = o.Object
		for _, step := range path {
			node = child(node, step)
		}
		if fields, isMap := node.(map[string]any); node != nil && (!isMap || len(fields) > 0) {
			return path.Copy()
		}
	}
	return nil
}

func child(node any, step fieldpath.PathElement) any {
	if fields, ok := node.(map[string]any); ok && step.FieldName != nil {
		return fields[*step.FieldName]
	}
	items, _ := node.([]any)
	if i := slices.IndexFunc(items, selects(step)); i >= 0 {
		return items[i]
	}
	return nil
}

// selects returns a function that reports whether a list item is the one that a path element identifies.
func selects(step fieldpath.PathElement) func(item any) bool {
	return func(item any) bool {
		if step.Value != nil {
			return value.Equals(*step.Value, value.NewValueInterface(item))
		}
		fields, _ := item.(map[string]any)
		return step.Key != nil && !slices.ContainsFunc(*step.Key, func(key value.Field) bool {
			return !value.Equals(key.Value, value.NewValueInterface(fields[key.Name]))
		})
	}
}
