// Package ownership works out which fields of an object muster must take over from other field managers. It only
// inspects objects, and sends no requests.
//
// When a manifest drops a field, server-side apply removes the field only if no other manager owns it. In an object
// that kubectl created, kubectl owns every field. So unless muster takes those fields over, it could never remove one.
package ownership

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

type entry = metav1.ManagedFieldsEntry

var (
	annotations = fieldpath.MakePathOrDie("metadata", "annotations")
	lastApplied = fieldpath.MakePathOrDie("metadata", "annotations", cluster.LastApplied)
)

// Transfer is a change to an object's field owners. After the change, an apply removes every field that the manifest
// has dropped.
type Transfer struct {
	// Managers is the new value for the object's managedFields. It is nil if there is nothing to take over.
	Managers []entry
	// Contested is set if the manifest has dropped a field that a program other than kubectl also set. It is a message
	// that names the field and the program.
	Contested string

	// dropped holds the fields that muster owns or takes over, but that the manifest no longer has. kept holds the fields
	// that will still have an owner after the apply.
	dropped, kept *fieldpath.Set
}

// Plan works out which field owners of the object o must change. applied is the result of a dry run of the manifest. If
// applied is nil, muster takes over only the fields that `kubectl apply` owns.
func Plan(o, applied *cluster.Object) (Transfer, error) {
	managers, changed, err := inherit(o)
	if err != nil {
		return Transfer{}, fmt.Errorf("cannot take ownership of the fields that kubectl applied to %s: %w", o.GetName(), err)
	}
	t := Transfer{kept: Owned(applied)}
	t.dropped = ownedIn(managers).Difference(t.kept)
	for i, other := range managers {
		if isMuster(other) {
			continue
		}
		// Decide whether muster may take the dropped fields from this manager. A manager that uses server-side apply, or a
		// subresource such as scale, is still maintaining its fields, so it keeps them. A plain update is a one-off write,
		// and so is any apply by kubectl. muster may take the fields of such writes.
		wroteOnce := other.Operation == metav1.ManagedFieldsOperationUpdate || isServerSideKubectl(other)
		if applied != nil && wroteOnce && other.Subresource == "" {
			if shared := firstWithValue(o, fieldsOf(other).Leaves().Intersection(t.dropped)); shared != nil {
				managers[i] = withFields(other, fieldsOf(other).Difference(t.dropped))
				changed = true
				if !strings.HasPrefix(other.Manager, "kubectl") {
					t.Contested = fmt.Sprintf("the manifest drops %s, which %q has set too", shared, other.Manager)
				}
			}
		}
		t.kept = t.kept.Union(fieldsOf(managers[i]))
	}
	if changed {
		t.Managers = managers
	}
	return t, nil
}

// inherit returns an object's managedFields, with the fields of `kubectl apply` moved to muster. changed reports
// whether there were any such fields.
func inherit(o *cluster.Object) (_ []entry, changed bool, _ error) {
	managers, names := o.GetManagedFields(), sets.New[string]()
	own := slices.IndexFunc(managers, isMuster)
	for i, e := range managers {
		if !isKubectlApply(o, e) {
			continue
		}
		// Do not take over the last-applied annotation. If muster owned it, the next apply would remove it, and the server
		// would then also remove every annotation that has no owner.
		e = withFields(e, withDataKeys(o, e).Difference(fieldpath.NewSet(annotations, lastApplied)))
		// csaupgrade merges only one entry for each manager name. That entry must be an Update, and must have the same API
		// version as muster's entry. Rewrite the entry to meet these conditions.
		e.Manager, e.Operation = fmt.Sprint("inherited ", i), metav1.ManagedFieldsOperationUpdate
		if own < 0 {
			own = i
		}
		e.APIVersion = managers[own].APIVersion
		managers[i] = e
		names.Insert(e.Manager)
	}
	holder := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ManagedFields: managers}}
	err := csaupgrade.UpgradeManagedFields(holder, names, cluster.Manager)
	return holder.ManagedFields, names.Len() > 0, err
}

// isKubectlApply reports whether a managedFields entry comes from a `kubectl apply` of an earlier version of muster's
// manifest.
func isKubectlApply(o *cluster.Object, e entry) bool {
	switch {
	case e.Subresource != "", e.Manager == "before-first-apply": // the server's name for writers it did not record
		return false
	case isServerSideKubectl(e):
		// `kubectl apply --server-side` can be used just to add a few fields. Its manifest counts as a version of muster's
		// manifest only if it has every field that muster owns.
		return Owned(o).Leaves().Difference(withDataKeys(o, e)).Empty()
	case e.Operation == metav1.ManagedFieldsOperationApply:
		return e.Manager == "kubectl-last-applied"
	}
	// A client-side apply may use another manager name. Recognise it by the last-applied annotation, as kubectl does.
	return e.Manager == "kubectl-client-side-apply" || (fieldsOf(e).Has(lastApplied) && lastManifest(o) != nil)
}

func isServerSideKubectl(e entry) bool {
	return e.Manager == "kubectl" && e.Operation == metav1.ManagedFieldsOperationApply
}

// lastManifest returns the manifest in the object's last-applied annotation, or nil. It ignores a manifest of a
// different object, because some controllers copy the annotation from a custom resource to the objects that they
// create.
func lastManifest(o *cluster.Object) map[string]any {
	var manifest cluster.Object
	_ = json.Unmarshal([]byte(o.GetAnnotations()[cluster.LastApplied]), &manifest.Object) // it may be absent
	if manifest.GetKind() != o.GetKind() || manifest.GetName() != o.GetName() {
		return nil
	}
	return manifest.Object
}

// withDataKeys returns the fields that a `kubectl apply` entry owns. For a Secret or a ConfigMap, it adds the data keys
// that kubectl applied but does not own. That happens in two ways:
//   - A server-side apply owns keys under stringData, but the server stores them under data.
//   - A client-side apply does not own a key that already existed.
//
// A key that another writer has changed since is not added.
func withDataKeys(o *cluster.Object, e entry) *fieldpath.Set {
	fields, keys := fieldsOf(e), fieldpath.NewSet()
	if o.GetAPIVersion() != "v1" || (o.GetKind() != "Secret" && o.GetKind() != "ConfigMap") {
		return fields
	}
	for key := range fields.WithPrefix(fieldpath.FieldNameElement("stringData")).Members.All() {
		keys.Insert(fieldpath.Path{fieldpath.FieldNameElement("data"), key})
	}
	for _, other := range o.GetManagedFields() {
		if other.Operation == metav1.ManagedFieldsOperationUpdate && other.Manager != "kubectl-create" {
			keys = keys.Difference(fieldsOf(other))
		}
	}
	manifest := lastManifest(o)
	for written, stored := range map[string]string{"data": "data", "stringData": "data", "binaryData": "binaryData"} {
		values, _ := manifest[written].(map[string]any)
		present, _ := o.Object[stored].(map[string]any)
		for key, value := range values {
			text, _ := value.(string)
			if written == "stringData" {
				text = base64.StdEncoding.EncodeToString([]byte(text))
			}
			if present[key] == text {
				keys.Insert(fieldpath.MakePathOrDie(stored, key))
			}
		}
	}
	return fields.Union(keys)
}

// ConflictsOnlyWithKubectl reports whether the only causes of a refused apply are field conflicts with `kubectl apply`.
func ConflictsOnlyWithKubectl(o *cluster.Object, refusal metav1.Status) bool {
	var messages []string
	for _, e := range o.GetManagedFields() {
		if !isKubectlApply(o, e) {
			continue
		}
		message := fmt.Sprintf("conflict with %q", e.Manager)
		if e.Operation == metav1.ManagedFieldsOperationUpdate {
			message += " using " + e.APIVersion
		}
		messages = append(messages, message)
	}
	if refusal.Details == nil || len(refusal.Details.Causes) == 0 {
		return false
	}
	for _, cause := range refusal.Details.Causes {
		if cause.Type != metav1.CauseTypeFieldManagerConflict || !slices.Contains(messages, cause.Message) {
			return false
		}
	}
	return true
}

// HasStaleCopy reports whether an object that muster has applied still has kubectl's last-applied annotation, which
// holds an earlier manifest.
func HasStaleCopy(o *cluster.Object) bool {
	return o.GetAnnotations()[cluster.LastApplied] != "" && !Owned(o).Has(lastApplied)
}

// LostFromTemplate returns the path of a field in a workload's pod template that muster applied and another writer has
// since changed. It returns "" if there is no such field. Fields that another writer has added do not count.
func LostFromTemplate(applied, now *cluster.Object) string {
	for path := range Owned(applied).Difference(Owned(now)).All() {
		if strings.HasPrefix(path.String(), ".spec.template.") {
			return path.String()
		}
	}
	return ""
}

// Owned returns the fields that muster manages in an object. For a nil object it returns an empty set.
func Owned(o *cluster.Object) *fieldpath.Set {
	if o == nil {
		return fieldpath.NewSet()
	}
	return ownedIn(o.GetManagedFields())
}

func ownedIn(managers []entry) *fieldpath.Set {
	if i := slices.IndexFunc(managers, isMuster); i >= 0 {
		return fieldsOf(managers[i])
	}
	return fieldpath.NewSet()
}

func isMuster(e entry) bool {
	return e.Manager == cluster.Manager && e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == ""
}

func fieldsOf(e entry) *fieldpath.Set {
	fields := fieldpath.NewSet()
	if e.FieldsV1 != nil {
		_ = fields.FromJSON(e.FieldsV1.GetRawReader()) // the server only stores entries that parse
	}
	return fields
}

func withFields(e entry, fields *fieldpath.Set) entry {
	text, _ := fields.ToJSON() // a set that came from JSON can be encoded again
	e.FieldsV1 = &metav1.FieldsV1{}
	e.FieldsV1.SetRawBytes(text)
	return e
}
