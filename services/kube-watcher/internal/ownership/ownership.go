// Package ownership works out which fields muster must take over from other field managers. It asks nothing of a cluster.
//
// A server-side apply removes a field that the manifest has dropped only if no other manager owns that field.
// An object that kubectl made has kubectl as an owner of every field, so nothing would ever be removed from it.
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

// Transfer is a change of owners, after which an apply removes all that the manifest has dropped.
type Transfer struct {
	// Managers replaces the object's managedFields. It is nil if there is nothing to take over.
	Managers []entry
	// Contested describes a dropped field that Managers takes from a program other than kubectl, if there is one.
	Contested string

	dropped, kept *fieldpath.Set
}

// Plan returns the transfer for an object. applied is a dry run of the manifest. If that is nil, the transfer has only
// the fields of `kubectl apply`.
func Plan(o, applied *cluster.Object) (Transfer, error) {
	managers, changed, err := inherit(o)
	if err != nil {
		return Transfer{}, fmt.Errorf("take over kubectl's fields: %w", err)
	}
	t := Transfer{kept: Owned(applied)}
	t.dropped = ownedIn(managers).Difference(t.kept)
	for i, other := range managers {
		if isMuster(other) {
			continue
		}
		// A program that applies wants its fields to stay, and so does one that scales. Any other has only written them once.
		wroteOnce := other.Operation == metav1.ManagedFieldsOperationUpdate || isServerSideKubectl(other)
		if applied != nil && wroteOnce && other.Subresource == "" {
			if shared := firstWithValue(o, fieldsOf(other).Leaves().Intersection(t.dropped)); shared != nil {
				managers[i], changed = withFields(other, fieldsOf(other).Difference(t.dropped)), true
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

// inherit returns an object's managers with the fields of `kubectl apply` given to muster, and whether it had any.
func inherit(o *cluster.Object) (_ []entry, changed bool, _ error) {
	managers, names := o.GetManagedFields(), sets.New[string]()
	own := slices.IndexFunc(managers, isMuster)
	for i, e := range managers {
		if !isKubectlApply(o, e) {
			continue
		}
		// The annotation is left out, or the server would remove with it every annotation that has no owner.
		e = withFields(e, withDataKeys(o, e).Difference(fieldpath.NewSet(annotations, lastApplied)))
		// csaupgrade merges one entry for each name, if that is of an update and in the same version as muster's.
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

// isKubectlApply tells whether an entry is of a `kubectl apply` whose manifest muster's replaces.
func isKubectlApply(o *cluster.Object, e entry) bool {
	switch {
	case e.Subresource != "", e.Manager == "before-first-apply": // the server's name for every unrecorded writer
		return false
	case isServerSideKubectl(e):
		// Such a manifest may only add to an object. One that lacks a field of muster's is no version of muster's.
		return Owned(o).Leaves().Difference(withDataKeys(o, e)).Empty()
	case e.Operation == metav1.ManagedFieldsOperationApply:
		return e.Manager == "kubectl-last-applied"
	}
	// As kubectl does, it knows a client-side apply under another name by its annotation.
	return e.Manager == "kubectl-client-side-apply" || (fieldsOf(e).Has(lastApplied) && lastManifest(o) != nil)
}

func isServerSideKubectl(e entry) bool {
	return e.Manager == "kubectl" && e.Operation == metav1.ManagedFieldsOperationApply
}

// lastManifest returns kubectl's copy of the object's manifest, or nil. An operator may have copied the annotation from
// its own resource to an object that it makes, and that does not count.
func lastManifest(o *cluster.Object) map[string]any {
	var manifest cluster.Object
	_ = json.Unmarshal([]byte(o.GetAnnotations()[cluster.LastApplied]), &manifest.Object) // there may be none
	if manifest.GetKind() != o.GetKind() || manifest.GetName() != o.GetName() {
		return nil
	}
	return manifest.Object
}

// withDataKeys returns the fields of a `kubectl apply`, with the keys that it has applied to a Secret or a ConfigMap and
// does not own. A server-side apply owns stringData, which is stored as data. A client-side apply owns no key that was
// there before it. A key that another writer has changed is left out.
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

// ConflictsOnlyWithKubectl tells whether an apply was refused for nothing but conflicts with `kubectl apply`.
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
	return refusal.Details != nil && len(refusal.Details.Causes) > 0 &&
		!slices.ContainsFunc(refusal.Details.Causes, func(cause metav1.StatusCause) bool {
			return cause.Type != metav1.CauseTypeFieldManagerConflict || !slices.Contains(messages, cause.Message)
		})
}

// HasStaleCopy tells whether an object that muster has applied still holds kubectl's copy of an earlier manifest.
func HasStaleCopy(o *cluster.Object) bool {
	return o.GetAnnotations()[cluster.LastApplied] != "" && !Owned(o).Has(lastApplied)
}

// LostFromTemplate returns a field of a workload's pod template that muster applied and another writer has changed
// since, or "" if there is none. A field that the other writer has only added does not count.
func LostFromTemplate(applied, now *cluster.Object) string {
	for path := range Owned(applied).Difference(Owned(now)).All() {
		if strings.HasPrefix(path.String(), ".spec.template.") {
			return path.String()
		}
	}
	return ""
}

// Owned returns the fields that muster manages in an object, which may be nil.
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
		_ = fields.FromJSON(e.FieldsV1.GetRawReader()) // the server stores no entry that it cannot read
	}
	return fields
}

func withFields(e entry, fields *fieldpath.Set) entry {
	text, _ := fields.ToJSON() // it was read from JSON
	e.FieldsV1 = &metav1.FieldsV1{}
	e.FieldsV1.SetRawBytes(text)
	return e
}
