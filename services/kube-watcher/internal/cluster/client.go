// Package cluster speaks to an API server about objects of any kind. It links no kind's Go types: client-go's typed
// clients and its discovery would bring in those of every API group.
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
	// maxRequests bounds the requests in flight, watches apart.
	maxRequests = 16
	patience    = 30 * time.Second
	pageSize    = 500
	// watchLife ends each watch, in case it has fallen silent on a connection that still answers.
	watchLife = 5 * time.Minute
)

// Object is an object of any kind.
type Object = unstructured.Unstructured

// Collection is the objects of one kind in one namespace. Without a namespace it is all of that kind.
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
	// Namespace is that of the kubeconfig's context.
	Namespace string

	origin  string // of the credentials, for errors
	config  *rest.Config
	http    *http.Client
	rest    *rest.RESTClient
	dynamic dynamic.Interface
	slots   *semaphore.Weighted
	pages   sync.Map // an *entry for each path of discovery
	last    atomic.Pointer[beat]
}

// Close closes the connections that are not in use.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }

// ask makes one request. client-go sends it again, up to ten times, after a 429 or a 5xx that has Retry-After.
func ask[T any](ctx context.Context, c *Client, request func(context.Context) (T, error)) (answer T, err error) {
	if err := c.slots.Acquire(ctx, 1); err != nil {
		return answer, context.Cause(ctx)
	}
	defer c.slots.Release(1)
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	switch answer, err = request(limited); {
	case err != nil && ctx.Err() != nil:
		err = context.Cause(ctx)
	case err != nil && limited.Err() != nil:
		err = c.unreachable(fmt.Errorf("no answer in %s", patience))
	}
	return answer, c.explain(err)
}

func (c *Client) at(in Collection) dynamic.ResourceInterface {
	return c.dynamic.Resource(in.GroupVersionResource).Namespace(in.Namespace)
}

// unserved turns a 404 that is about the path into an error of another sort, so that it is never taken to mean that an
// object is gone. A definition was deleted, or a version retired, and the kind must be looked up again.
func (c *Client) unserved(in Collection, err error) error {
	if !apierrors.IsNotFound(err) {
		return err
	}
	if details := Status(err).Details; details != nil && details.Name != "" && !apierrors.IsUnexpectedServerError(err) {
		return err
	}
	c.pages.Clear()
	return fmt.Errorf("the API server does not serve %s in %s", in.Resource, in.GroupVersion())
}

// Get returns an object, or nil if there is none.
func (c *Client) Get(ctx context.Context, in Collection, name string) (*Object, error) {
	object, err := ask(ctx, c, func(ctx context.Context) (*Object, error) {
		return c.at(in).Get(ctx, name, metav1.GetOptions{})
	})
	if err = c.unserved(in, err); apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// List returns the objects that match, as they are now.
func (c *Client) List(ctx context.Context, in Collection, selector labels.Selector) ([]*Object, error) {
	objects, _, err := c.list(ctx, in, selector)
	return objects, err
}

// Snapshot returns a whole collection as it is now, and the version to watch it from.
func (c *Client) Snapshot(ctx context.Context, in Collection) (objects []*Object, version string, err error) {
	return c.list(ctx, in, labels.Everything())
}

func (c *Client) list(ctx context.Context, in Collection, selector labels.Selector) (objects []*Object, _ string, _ error) {
	options := metav1.ListOptions{LabelSelector: selector.String(), Limit: pageSize}
	for {
		page, err := ask(ctx, c, func(ctx context.Context) (*unstructured.UnstructuredList, error) {
			return c.at(in).List(ctx, options)
		})
		if err != nil {
			return nil, "", c.unserved(in, err)
		}
		for i := range page.Items {
			objects = append(objects, &page.Items[i])
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return objects, page.GetResourceVersion(), nil
		}
	}
}

// Watch passes on each change after a version. It returns nil when the server ends the watch, and an error if the
// server refuses it, as it does with 410 for a version that is too old.
func (c *Client) Watch(ctx context.Context, in Collection, version string, changed func(o *Object, deleted bool)) error {
	ctx, cancel := context.WithTimeout(ctx, watchLife+patience)
	defer cancel()
	options := metav1.ListOptions{ResourceVersion: version, TimeoutSeconds: new(int64(watchLife.Seconds()))}
	events, err := c.at(in).Watch(ctx, options)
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

// Status returns the API server's answer that an error holds. It is empty if the server gave none.
func Status(err error) metav1.Status {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return answer.Status()
	}
	return metav1.Status{}
}
