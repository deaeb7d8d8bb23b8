package object

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

const maxFields = 20

// ignoredFields can change without anyone editing the object, so they do not count as differences.
var ignoredFields = []string{"status", "metadata.managedFields", "metadata.resourceVersion", "metadata.generation"}

// changedFields returns the paths of up to maxFields fields that differ. It never returns values, which may be secret.
func changedFields(before, after *cluster.Object) []string {
	fields := differences("", withoutLastApplied(before), withoutLastApplied(after))
	if len(fields) > maxFields {
		return append(fields[:maxFields], "…")
	}
	return fields
}

// withoutLastApplied returns a copy of an object without kubectl's last-applied annotation. If that was the only
// annotation, the map of annotations is removed too.
func withoutLastApplied(o *cluster.Object) map[string]any {
	annotations := o.GetAnnotations()
	delete(annotations, cluster.LastApplied)
	if len(annotations) == 0 {
		annotations = nil
	}
	o = o.DeepCopy()
	o.SetAnnotations(annotations)
	return o.Object
}

func differences(path string, before, after any) (fields []string) {
	if slices.Contains(ignoredFields, path) || reflect.DeepEqual(before, after) {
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
