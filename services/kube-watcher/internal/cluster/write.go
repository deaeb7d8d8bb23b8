package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// Manager is the field manager name under which muster applies objects.
	Manager = "muster"
	// LastApplied is the annotation in which `kubectl apply` keeps a copy of the manifest.
	LastApplied = "kubectl.kubernetes.io/last-applied-configuration"
)

// ApplyOptions are the options of Apply.
type ApplyOptions struct {
	Force, DryRun bool
	// UID, if set, restricts the apply to the existing object with that UID. The server then refuses to create the object,
	// or to change a different object of the same name.
	UID types.UID
}

// Apply applies a JSON manifest with server-side apply, and returns the resulting object.
func (c *Client) Apply(ctx context.Context, in Collection, name string, body []byte, opts ApplyOptions) (*Object, error) {
	var patch any = json.RawMessage(body)
	if opts.UID != "" {
		object := &Object{}
		if err := object.UnmarshalJSON(body); err != nil {
			return nil, errors.New("the manifest is not a Kubernetes object") // err could quote a Secret's values
		}
		object.SetUID(opts.UID)
		patch = object
	}
	return c.patch(ctx, in, name, types.ApplyPatchType, patch, metav1.PatchOptions{
		FieldValidation: metav1.FieldValidationStrict, Force: &opts.Force, DryRun: dryRun(opts.DryRun),
	})
}

// SetManagers replaces an object's managedFields. The server refuses the write if the object has changed since o was
// read.
func (c *Client) SetManagers(ctx context.Context, in Collection, o *Object, managers []metav1.ManagedFieldsEntry) error {
	metadata := map[string]any{"resourceVersion": o.GetResourceVersion(), "managedFields": managers}
	return c.patchMetadata(ctx, in, o.GetName(), metadata)
}

// RemoveAnnotation removes an annotation, whoever set it.
func (c *Client) RemoveAnnotation(ctx context.Context, in Collection, name, key string) error {
	return c.patchMetadata(ctx, in, name, map[string]any{"annotations": map[string]any{key: nil}})
}

func (c *Client) patchMetadata(ctx context.Context, in Collection, name string, metadata map[string]any) error {
	_, err := c.patch(ctx, in, name, types.MergePatchType, map[string]any{"metadata": metadata}, metav1.PatchOptions{})
	return err
}

// PreviewReplace returns what the server would store if the object were replaced, including the server's defaults. It
// is a dry run. It uses a patch instead of an update, so that it needs no more rights than Apply does.
func (c *Client) PreviewReplace(ctx context.Context, in Collection, object *Object) (*Object, error) {
	patch := []map[string]any{{"op": "replace", "path": "", "value": object}}
	return c.patch(ctx, in, object.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{DryRun: dryRun(true)})
}

func (c *Client) patch(
	ctx context.Context, in Collection, name string, form types.PatchType, patch any, options metav1.PatchOptions,
) (*Object, error) {
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	options.FieldManager = cmp.Or(options.FieldManager, Manager)
	if in.IsSecret() {
		ctx = context.WithValue(ctx, sendsSecret{}, true)
	}
	object, err := send(ctx, c, func(ctx context.Context) (*Object, error) {
		return c.resource(in).Patch(ctx, name, form, body, options)
	})
	return object, c.checkServed(in, err)
}

// Delete deletes the object that has this object's UID, and leaves its dependents to the garbage collector. It returns
// nil if the object is already gone, or if a new object has taken its name.
func (c *Client) Delete(ctx context.Context, in Collection, object *Object, dry bool) error {
	options := metav1.DeleteOptions{
		Preconditions:     metav1.NewUIDPreconditions(string(object.GetUID())),
		PropagationPolicy: new(metav1.DeletePropagationBackground), DryRun: dryRun(dry),
	}
	_, err := send(ctx, c, func(ctx context.Context) (any, error) {
		return nil, c.resource(in).Delete(ctx, object.GetName(), options)
	})
	if err = c.checkServed(in, err); apierrors.IsNotFound(err) {
		return nil
	}
	if apierrors.IsConflict(err) {
		current, getErr := c.Get(ctx, in, object.GetName())
		if getErr == nil && (current == nil || current.GetUID() != object.GetUID()) {
			return nil
		}
	}
	return err
}

func dryRun(dry bool) []string {
	if dry {
		return []string{metav1.DryRunAll}
	}
	return nil
}
