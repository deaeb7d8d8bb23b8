// Package cluster is a client for the Kubernetes API server that handles objects of any kind. It avoids client-go's
// typed clients and its discovery client, because they would link the Go types of every API group into the binary.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

const (
	// maxRequests is the most requests that may be in flight at once. Watches do not count.
	maxRequests    = 16
	requestTimeout = 30 * time.Second
	pageSize       = 500
	// watchTimeout limits how long each watch lasts. A watch can stop delivering events even though its connection is
	// alive.
	watchTimeout = 5 * time.Minute
)

// Object is an object of any kind.
type Object = unstructured.Unstructured

// Collection identifies the objects of one kind in one namespace. An empty Namespace means all objects of the kind.
type Collection struct {
	Kind
	Namespace string
}

func (in Collection) String() string {
	if in.Namespace == "" {
		return in.Resource
	}
	return in.Resource + " in namespace " + in.Namespace
}

// Client is a connection to a cluster.
type Client struct {
	// Namespace is the namespace of the kubeconfig's context.
	Namespace string

	origin  string // where the credentials came from, for error messages
	config  *rest.Config
	http    *http.Client
	rest    *rest.RESTClient
	dynamic dynamic.Interface
	slots   *semaphore.Weighted
	pages   sync.Map // the discovery cache: URL path -> *cachedPage
	last    atomic.Pointer[responseTimes]
}

// Close closes the connections that are not in use.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }

// send makes one request, within the limits of maxRequests and requestTimeout. client-go itself retries the request up
// to ten times if the server answers 429 or 5xx with a Retry-After header.
func send[T any](ctx context.Context, c *Client, request func(context.Context) (T, error)) (answer T, err error) {
	if err := c.slots.Acquire(ctx, 1); err != nil {
		return answer, context.Cause(ctx)
	}
	defer c.slots.Release(1)
	requestCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err = request(requestCtx)
	switch {
	case err != nil && ctx.Err() != nil:
		err = context.Cause(ctx)
	case err != nil && requestCtx.Err() != nil:
		err = c.unreachable(fmt.Errorf("no answer in %s", requestTimeout))
	}
	return answer, c.explain(err)
}

func (c *Client) resource(in Collection) dynamic.ResourceInterface {
	return c.dynamic.Resource(in.GroupVersionResource).Namespace(in.Namespace)
}

// checkServed handles a 404 that means the server does not serve the kind at all, as after a CustomResourceDefinition
// was deleted or an API version was removed. It returns an error that is not NotFound, so callers cannot conclude that
// an object is gone. It also clears the discovery cache, so the kind is looked up again. Other errors pass through.
func (c *Client) checkServed(in Collection, err error) error {
	if !apierrors.IsNotFound(err) {
		return err
	}
	if details := Status(err).Details; details != nil && details.Name != "" && !apierrors.IsUnexpectedServerError(err) {
		return err
	}
	c.pages.Clear()
	return fmt.Errorf("the API server does not serve %s in %s", in.Resource, in.GroupVersion())
}

// Get returns an object, or nil if it does not exist.
func (c *Client) Get(ctx context.Context, in Collection, name string) (*Object, error) {
	object, err := send(ctx, c, func(ctx context.Context) (*Object, error) {
		return c.resource(in).Get(ctx, name, metav1.GetOptions{})
	})
	if err = c.checkServed(in, err); apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// List returns the objects that currently match a selector.
func (c *Client) List(ctx context.Context, in Collection, selector labels.Selector) ([]*Object, error) {
	objects, _, err := c.list(ctx, in, metav1.ListOptions{LabelSelector: selector.String()})
	return objects, err
}

// Snapshot returns every object in a collection, and the resource version from which to watch for later changes.
func (c *Client) Snapshot(ctx context.Context, in Collection) (objects []*Object, version string, err error) {
	return c.list(ctx, in, metav1.ListOptions{})
}

func (c *Client) list(
	ctx context.Context, in Collection, options metav1.ListOptions,
) (objects []*Object, _ string, _ error) {
	options.Limit = pageSize
	for {
		page, err := send(ctx, c, func(ctx context.Context) (*unstructured.UnstructuredList, error) {
			return c.resource(in).List(ctx, options)
		})
		if err != nil {
			return nil, "", c.checkServed(in, err)
		}
		for i := range page.Items {
			objects = append(objects, &page.Items[i])
		}
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			return objects, page.GetResourceVersion(), nil
		}
	}
}

// Watch calls changed for each change after a resource version. It returns nil when the server ends the watch normally.
// It returns an error if the server refuses the watch, for example with 410 when the version is too old.
func (c *Client) Watch(ctx context.Context, in Collection, version string, changed func(o *Object, deleted bool)) error {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout+requestTimeout)
	defer cancel()
	options := metav1.ListOptions{ResourceVersion: version, TimeoutSeconds: new(int64(watchTimeout.Seconds()))}
	events, err := c.resource(in).Watch(ctx, options)
	if err != nil {
		return c.explain(err)
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		object, ok := event.Object.(*Object)
		if event.Type == watch.Error || !ok {
			return apierrors.FromObject(event.Object)
		}
		changed(object, event.Type == watch.Deleted)
	}
	return nil
}

// Status returns the API server's status from an error. The status is empty if the error did not come from the server.
func Status(err error) metav1.Status {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return answer.Status()
	}
	return metav1.Status{}
}
