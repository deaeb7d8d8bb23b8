// Package cache keeps an in-memory copy of the Kubernetes objects that tries are waiting on. It runs one watch for each
// collection (a kind in a namespace), and wakes a try when an object that the try has read changes.
//
// It does not use client-go's reflector, for three reasons. If a watch is forbidden, the reflector backs off, but
// muster must poll instead. The reflector does not report that the server is unreachable. And the reflector cannot say
// how old its data is.
package cache

import (
	"context"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

// idleTimeout is how long a watch keeps running after its objects were last read. It is longer than any pause between
// two reads by the same try, so a waiting try keeps its watch.
const idleTimeout = time.Minute

// Source is the API server. *cluster.Client implements it.
type Source interface {
	Get(ctx context.Context, in cluster.Collection, name string) (*cluster.Object, error)
	Snapshot(ctx context.Context, in cluster.Collection) (objects []*cluster.Object, version string, err error)
	Watch(ctx context.Context, in cluster.Collection, version string, changed func(o *cluster.Object, deleted bool)) error
}

// Config configures a cache. Every field is required.
type Config struct {
	Source Source
	Clock  clockwork.Clock
	Log    *zerolog.Logger
	// Wake is called with a target's name when something that the target has read changes.
	Wake func(target string)
	// OnChange is called for each change after a collection's first list. before is nil for a new object, and after is nil
	// for a deleted object.
	OnChange func(in cluster.Collection, before, after *cluster.Object)
}

// Cache holds the collections that are being read. The objects that it returns are shared, so callers must not modify
// them.
type Cache struct {
	Config
	warned sync.Map // the collections for which the warning about polling has been logged

	mu      sync.Mutex
	mirrors map[cluster.Collection]*mirror
}

// New returns an empty cache.
func New(cfg Config) *Cache { return &Cache{Config: cfg, mirrors: map[cluster.Collection]*mirror{}} }

// Clear stops every watch and empties the cache. The cache can still be used afterwards.
func (c *Cache) Clear() {
	c.mu.Lock()
	mirrors := c.mirrors
	c.mirrors = map[cluster.Collection]*mirror{}
	c.mu.Unlock()
	for _, m := range mirrors {
		m.idle.Stop()
		m.stop()
		<-m.stopped
	}
}

// open returns the in-memory copy of a collection, and starts watching the collection if necessary. It waits until the
// first request to list the collection has succeeded or failed.
func (c *Cache) open(ctx context.Context, in cluster.Collection) (*mirror, error) {
	c.mu.Lock()
	m := c.mirrors[in]
	if m == nil {
		m = startMirror(c, in)
		m.idle = c.Clock.AfterFunc(idleTimeout, func() { c.drop(m) })
		c.mirrors[in] = m
	}
	m.idle.Reset(idleTimeout)
	c.mu.Unlock()
	select {
	case <-m.firstListDone:
		return m, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (c *Cache) drop(m *mirror) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m.stop()
	if c.mirrors[m.in] == m {
		delete(c.mirrors, m.in)
	}
}

func (c *Cache) warnOfPolling(in cluster.Collection, pollInterval time.Duration) {
	if _, warned := c.warned.LoadOrStore(in, true); !warned {
		c.Log.Warn().Msgf("the cluster forbids watching %s, so they are polled every %s", in, pollInterval)
	}
}

// View reads the cache on behalf of one target. The target is woken once, by the next change to anything that was read
// through the View.
type View struct {
	Cache  *Cache
	Target string
	// PollInterval is the pause between polls if the cluster forbids watching.
	PollInterval time.Duration
	// Since is the time from which cached data is fresh enough: every write that the reader depends on was made before it.
	// It is in real time, not the injected clock's.
	Since time.Time

	// Stale is set if a read may have returned data from before Since. Such data can mislead: a Deployment whose rollout
	// has just begun may still look ready. Reading a second collection also sets Stale, because one collection's watch can
	// lag behind another's.
	Stale bool

	last *mirror // the mirror that was read last
}

// Get returns an object, or nil if it does not exist. If the cluster forbids listing the collection, Get fetches the
// object by name, and caches it until the next poll.
func (v *View) Get(ctx context.Context, in cluster.Collection, name string) (*cluster.Object, error) {
	m, err := v.Cache.open(ctx, in)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	m.register(v)
	m.byName.add(name, v.Target)
	object, known := m.objects[name]
	listForbidden, err := m.forbidden(), m.err
	m.mu.Unlock()
	if !listForbidden {
		return object, err
	}
	v.Stale = true
	if known {
		return object, nil
	}
	object, err = v.Cache.Source.Get(ctx, in, name)
	if err == nil {
		v.Cache.warnOfPolling(in, v.PollInterval)
		m.keepUntilNextPoll(name, object)
	}
	return object, err
}

// List returns the objects that match a selector, in no particular order.
func (v *View) List(ctx context.Context, in cluster.Collection, selector labels.Selector) ([]*cluster.Object, error) {
	m, err := v.Cache.open(ctx, in)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.register(v)
	m.bySelector[selectorKey{v.Target, selector.String()}] = selector
	if m.err != nil {
		return nil, m.err
	}
	var objects []*cluster.Object
	for name, object := range m.objects {
		if selector.Matches(m.labels[name]) {
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// DeletedJob returns the final state of a Job that the current watch saw being deleted, or nil. A Job with a short
// ttlSecondsAfterFinished can finish and be deleted between two reads, and this state is then the only record of its
// outcome.
func (c *Cache) DeletedJob(in cluster.Collection, uid types.UID) *cluster.Object {
	c.mu.Lock()
	m := c.mirrors[in]
	c.mu.Unlock()
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.deletedJobs[uid]
}
