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

// ErrNoKind is wrapped by the error for a kind that the cluster does not have at the moment.
var ErrNoKind = errors.New("the cluster has no kind")

// errHidden is wrapped in place of ErrNoKind while a group that might have the kind cannot be read.
var errHidden = errors.New("found no kind")

// Kind is a kind of object, in one version.
type Kind struct {
	schema.GroupVersionResource
	// Name is as in a manifest, such as Deployment.
	Name       string
	Namespaced bool
	// HasStatus tells that a controller is meant to write the status, as a subresource.
	HasStatus bool
}

// IsSecret tells whether it is the core group's Secret.
func (k Kind) IsSecret() bool { return k.Group == "" && k.Name == "Secret" }

// IsCalled tells whether a name is the kind's or its plural, in any case, with or without its group.
func (k Kind) IsCalled(name string) bool {
	name, group, _ := strings.Cut(strings.ToLower(name), ".")
	return (name == strings.ToLower(k.Name) || name == k.Resource) && (group == "" || group == k.Group)
}

// Kinds that every cluster has, and that the readiness of other kinds depends on.
var (
	Pods           = builtin("", "pods", "Pod")
	ReplicaSets    = builtin("apps", "replicasets", "ReplicaSet")
	StorageClasses = Kind{
		GroupVersionResource: schema.GroupVersionResource{Group: "storage.k8s.io", Version: "v1", Resource: "storageclasses"},
		Name:                 "StorageClass",
	}
)

func builtin(group, resource, name string) Kind {
	return Kind{schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}, name, true, true}
}

// FindKind looks a kind up. With an apiVersion, name is as in a manifest. Without, it is anything that kubectl takes
// (Deployment, deployments, deploy, deployments.apps), and the first group that has it wins, as with kubectl.
//
// What was found is remembered, but that nothing was is never older than the call.
func (c *Client) FindKind(ctx context.Context, apiVersion, name string) (Kind, error) {
	asked := time.Now()
	kind, err := c.findKind(ctx, apiVersion, name, time.Time{})
	if errors.Is(err, ErrNoKind) || errors.Is(err, errHidden) {
		return c.findKind(ctx, apiVersion, name, asked)
	}
	return kind, err
}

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
		kind, ok, unread := search(version)
		if ok {
			return kind, nil
		}
		if unread != nil && err == nil { // one aggregated API that is down hides only its own kinds
			err = fmt.Errorf("%w %s, and cannot read %s: %w", errHidden, name, version, unread)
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

// page is a page of the API server's discovery: that of the groups, or that of one version's resources.
type page struct {
	Groups    []metav1.APIGroup
	Resources []metav1.APIResource
}

// versions lists those of one group, or of all, in the server's order of preference.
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
		parsed, _ := schema.ParseGroupVersion(version) // the server has a page for it
		hasStatus := slices.ContainsFunc(p.Resources, func(s metav1.APIResource) bool { return s.Name == r.Name+"/status" })
		return Kind{parsed.WithResource(r.Name), r.Kind, r.Namespaced, hasStatus}, true
	}
	return Kind{}, false
}

type entry struct {
	turn chan struct{} // a lock that a deadline can interrupt
	page page
	err  error
	// asked and answered enclose the last request.
	asked, answered time.Time
}

// page returns a page that was asked for after since. All who queue up behind one request share the next, or its error.
func (c *Client) page(ctx context.Context, path string, since time.Time) (page, error) {
	queued := time.Now()
	stored, _ := c.pages.LoadOrStore(path, &entry{turn: make(chan struct{}, 1)})
	e := stored.(*entry)
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return page{}, context.Cause(ctx)
	}
	if (e.err == nil && e.asked.After(since)) || (e.err != nil && e.answered.After(queued)) {
		return e.page, e.err
	}
	asked, fetched := time.Now(), page{}
	data, err := ask(ctx, c, func(ctx context.Context) ([]byte, error) {
		result := c.rest.Get().AbsPath(path).Do(ctx)
		data, _ := result.Raw()
		return data, result.Error()
	})
	switch {
	case err == nil:
		err = json.Unmarshal(data, &fetched)
	case ctx.Err() != nil:
		return page{}, err // it is this caller's alone
	case apierrors.IsNotFound(err) && (path == "/apis" || path == "/api/v1"):
		err = fmt.Errorf("the server of %s is no Kubernetes API server: it has no %s", c.origin, path)
	case apierrors.IsNotFound(err):
		err = nil
	}
	e.page, e.err, e.asked, e.answered = fetched, err, asked, time.Now()
	return fetched, err
}

// Describe says where the API server is. It asks for what any user may read, and nobody without credentials.
func (c *Client) Describe(ctx context.Context) (string, error) {
	groups, err := c.page(ctx, "/apis", time.Now())
	return fmt.Sprintf("%s, with %d API groups", c.host(), len(groups.Groups)), err
}
