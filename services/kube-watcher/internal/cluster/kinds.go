package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ErrNoKind means that the cluster does not currently have a kind. FindKind wraps it, and adds the kind's name.
var ErrNoKind = errors.New("the cluster has no kind")

// errDiscoveryIncomplete is used instead of ErrNoKind when an API group that might have the kind cannot be read.
var errDiscoveryIncomplete = errors.New("found no kind")

// Kind is a kind of object in one API version.
type Kind struct {
	schema.GroupVersionResource
	// Name is the kind as a manifest spells it, such as Deployment.
	Name       string
	Namespaced bool
	// HasStatus means that the kind has a status subresource, which a controller is expected to write.
	HasStatus bool
}

// IsSecret reports whether the kind is the core API group's Secret.
func (k Kind) IsSecret() bool { return k.Group == "" && k.Name == "Secret" }

// IsCalled reports whether name is the kind's name or its plural. Case is ignored, and name may end in the kind's
// group.
func (k Kind) IsCalled(name string) bool {
	name, group, _ := strings.Cut(strings.ToLower(name), ".")
	return (name == strings.ToLower(k.Name) || name == k.Resource) && (group == "" || group == k.Group)
}

// Built-in kinds that muster reads to decide whether objects of other kinds are ready, and to drain a node.
var (
	Pods              = builtin("", "pods", "Pod")
	ReplicaSets       = builtin("apps", "replicasets", "ReplicaSet")
	DaemonSets        = builtin("apps", "daemonsets", "DaemonSet")
	DisruptionBudgets = builtin("policy", "poddisruptionbudgets", "PodDisruptionBudget")
	StorageClasses    = Kind{
		GroupVersionResource: schema.GroupVersionResource{Group: "storage.k8s.io", Version: "v1", Resource: "storageclasses"},
		Name:                 "StorageClass",
	}
)

func builtin(group, resource, name string) Kind {
	return Kind{schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}, name, true, true}
}

// FindKind looks up a kind. If apiVersion is given, name must be spelt as in a manifest. Otherwise name may be anything
// that kubectl accepts (Deployment, deployments, deploy, deployments.apps), and, as with kubectl, the first API group
// that has the name wins.
//
// A kind that is found may come from the discovery cache. Before FindKind reports a kind as missing, it always asks the
// server again.
func (c *Client) FindKind(ctx context.Context, apiVersion, name string) (Kind, error) {
	asked := time.Now()
	kind, err := c.findKind(ctx, apiVersion, name, time.Time{})
	if errors.Is(err, ErrNoKind) || errors.Is(err, errDiscoveryIncomplete) {
		return c.findKind(ctx, apiVersion, name, asked)
	}
	return kind, err
}

// findKind searches discovery pages that were requested after since.
func (c *Client) findKind(ctx context.Context, apiVersion, name string, since time.Time) (Kind, error) {
	resource, group, _ := strings.Cut(strings.ToLower(name), ".")
	search := func(version string) (Kind, bool, error) {
		found, err := c.page(ctx, pathOf(version), since)
		kind, ok := found.kind(version, resource)
		return kind, ok && (apiVersion == "" || kind.Name == name), err
	}
	if apiVersion != "" || group == "" {
		if kind, ok, err := search(cmp.Or(apiVersion, "v1")); ok || err != nil {
			return kind, err
		}
	}
	if apiVersion != "" {
		return Kind{}, fmt.Errorf("%w %s in %s", ErrNoKind, name, apiVersion)
	}
	groups, err := c.page(ctx, "/apis", since)
	for _, version := range groups.versions(group) {
		kind, ok, readErr := search(version)
		if ok {
			return kind, nil
		}
		// Keep searching after an error. If one aggregated API is down, the kinds of the others can still be found.
		if readErr != nil && err == nil {
			err = fmt.Errorf("%w %s, and cannot read %s: %w", errDiscoveryIncomplete, name, version, readErr)
		}
	}
	return Kind{}, cmp.Or(err, fmt.Errorf("%w %s", ErrNoKind, name))
}

func pathOf(version string) string {
	if strings.Contains(version, "/") {
		return "/apis/" + version
	}
	return "/api/" + version
}

// page is one response of the discovery API. It lists either the API groups, or the resources of one group version.
type page struct {
	Groups    []metav1.APIGroup
	Resources []metav1.APIResource
}

// versions lists the versions of one API group, or of all groups if group is empty, in the server's order of
// preference.
func (p page) versions(group string) (versions []string) {
	for _, g := range p.Groups {
		for _, v := range g.Versions {
			if group == "" || group == g.Name || group == v.Version+"."+g.Name {
				versions = append(versions, v.GroupVersion)
			}
		}
	}
	return versions
}

func (p page) kind(version, name string) (Kind, bool) {
	for _, r := range p.Resources {
		names := append([]string{r.Name, r.SingularName, strings.ToLower(r.Kind)}, r.ShortNames...)
		if strings.Contains(r.Name, "/") || name == "" || !slices.Contains(names, name) {
			continue
		}
		parsed, _ := schema.ParseGroupVersion(version) // it is valid, since the server returned a page for it
		hasStatus := slices.ContainsFunc(p.Resources, func(s metav1.APIResource) bool { return s.Name == r.Name+"/status" })
		return Kind{parsed.WithResource(r.Name), r.Kind, r.Namespaced, hasStatus}, true
	}
	return Kind{}, false
}

// cachedPage is the result of the last request for one discovery page.
type cachedPage struct {
	lock chan struct{} // a channel instead of a mutex, so that a context can interrupt the wait
	page page
	err  error
	// asked and answered are the start and the end of the last request.
	asked, answered time.Time
}

// page returns the discovery page at path. It uses the cached page if that was requested after since. Callers that are
// waiting for the same page share one request, and also share its error.
func (c *Client) page(ctx context.Context, path string, since time.Time) (page, error) {
	queued := time.Now()
	stored, _ := c.pages.LoadOrStore(path, &cachedPage{lock: make(chan struct{}, 1)})
	e := stored.(*cachedPage)
	select {
	case e.lock <- struct{}{}:
		defer func() { <-e.lock }()
	case <-ctx.Done():
		return page{}, context.Cause(ctx)
	}
	if (e.err == nil && e.asked.After(since)) || (e.err != nil && e.answered.After(queued)) {
		return e.page, e.err
	}
	asked, fetched := time.Now(), page{}
	data, err := send(ctx, c, func(ctx context.Context) ([]byte, error) {
		result := c.rest.Get().AbsPath(path).Do(ctx)
		data, _ := result.Raw()
		return data, result.Error()
	})
	switch {
	case err == nil:
		err = json.Unmarshal(data, &fetched)
	case ctx.Err() != nil:
		return page{}, err // only this caller was cancelled, so do not cache the error
	case apierrors.IsNotFound(err) && (path == "/apis" || path == "/api/v1"):
		err = fmt.Errorf("the server named in %s is not a Kubernetes API server: it does not serve %s", c.origin, path)
	case apierrors.IsNotFound(err):
		err = nil
	}
	e.page, e.err, e.asked, e.answered = fetched, err, asked, time.Now()
	return fetched, err
}

// Describe is the service's check for `muster doctor`, and returns the API server's address. It reads the list of API
// groups, which needs valid credentials but no particular rights.
func (c *Client) Describe(ctx context.Context) (string, error) {
	groups, err := c.page(ctx, "/apis", time.Now())
	return fmt.Sprintf("%s, with %d API groups", c.host(), len(groups.Groups)), err
}
