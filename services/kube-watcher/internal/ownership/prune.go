package ownership

import (
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

// Prune returns a copy of the dry run without the fields that the server will remove once the transfer has been made.
// It is for --check, which may not make the transfer. The copy lacks the defaults that the server would put back.
func (t Transfer) Prune(applied *cluster.Object) *cluster.Object {
	pruned := applied.DeepCopy()
	for path := range t.dropped.Difference(t.kept).All() {
		below := t.kept
		for _, step := range path {
			below = below.WithPrefix(step)
		}
		// An item of a list goes as a whole. A field stays while anything in it has an owner.
		if isItem := path[len(path)-1].FieldName == nil; isItem || (below.Empty() && !isKeyOfItem(path)) {
			without(pruned.Object, path)
		}
	}
	return pruned
}

// isKeyOfItem tells whether a path ends in a field by which an item of a list is found, as a port's protocol is.
func isKeyOfItem(path fieldpath.Path) bool {
	if len(path) < 2 || path[len(path)-2].Key == nil {
		return false
	}
	name := *path[len(path)-1].FieldName
	return slices.ContainsFunc(*path[len(path)-2].Key, func(key value.Field) bool { return key.Name == name })
}

// without removes what a path leads to. It changes a map in place, and may return another list.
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

// firstWithValue returns the first path that leads to more than an empty map such as `resources: {}`, or nil.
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

// selects returns the test for the item of a list that a step of a path means.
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
