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
	fields := differences("", before.Object, after.Object)
	if len(fields) > maxFields {
		return append(fields[:maxFields], "…")
	}
	return fields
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

// ownedFields returns the set of fields that muster manages, as text.
func ownedFields(o *cluster.Object) string {
	for _, entry := range o.GetManagedFields() {
		if entry.Manager == cluster.Manager && entry.FieldsV1 != nil {
			return entry.FieldsV1.String()
		}
	}
	return ""
}
