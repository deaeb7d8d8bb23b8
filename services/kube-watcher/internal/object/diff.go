package object

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

const maxFields = 20

// bookkeeping is what moves without the object having been changed.
var bookkeeping = []string{"status", "metadata.managedFields", "metadata.resourceVersion", "metadata.generation"}

// changedFields returns the paths of the first fields that differ. It returns no values, which may be secret.
func changedFields(before, after *cluster.Object) []string {
	fields := differences("", withoutLastApplied(before), withoutLastApplied(after))
	if len(fields) > maxFields {
		return append(fields[:maxFields], "…")
	}
	return fields
}

// withoutLastApplied leaves out kubectl's own bookkeeping, and with it the map of annotations if that is all it holds.
func withoutLastApplied(o *cluster.Object) map[string]any {
	annotations := o.GetAnnotations()
	if delete(annotations, cluster.LastApplied); len(annotations) == 0 {
		annotations = nil
	}
	o = o.DeepCopy()
	o.SetAnnotations(annotations)
	return o.Object
}

func differences(path string, before, after any) (fields []string) {
	if slices.Contains(bookkeeping, path) || reflect.DeepEqual(before, after) {
		return nil
	}
	was, wasMap := before.(map[string]any)
	is, isMap := after.(map[string]any)
	if !wasMap || !isMap {
		return []string{path}
	}
	both := maps.Clone(was)
	maps.Copy(both, is)
	for _, key := range slices.Sorted(maps.Keys(both)) {
		fields = append(fields, differences(strings.TrimPrefix(path+"."+key, "."), was[key], is[key])...)
	}
	return fields
}
