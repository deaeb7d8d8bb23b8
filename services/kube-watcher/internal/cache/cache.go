// Package cache keeps one watch for each kind and namespace that a try reads, and wakes the tries that a change concerns.
//
// It does not use client-go's reflector, which treats a forbidden watch as a fault to back off from, tells nobody that
// it has lost the server, and cannot say how old its list is.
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

// linger is how long a watch outlives its last reader. It is longer than any pause between two looks of a try.
const linger = time.Minute

// Source is the API server.
type Source interface {
	Get(ctx context.Context, in cluster.Collection, name string) (*cluster.Object, error)
	Snapshot(ctx context.Context, in cluster.Collection) (objects []*cluster.Object, version string, err error)
	Watch(ctx context.Context, in cluster.Collection, version string, changed func(o *cluster.Object, deleted bool)) error
}

// Config configures a cache. All of it is required.
type Config struct {
	Source Source
	Clock  clockwork.Clock
	Log    *zerolog.Logger
	// Wake is called with a target that has read something which has changed since.
	Wake func(target string)
	// OnChange is called for each change after a collection's first list. One of before and after may be nil.
	OnChange func(in cluster.Collection, before, after *cluster.Object)
}

// Cache holds the collections that are being read. Its objects are shared, and must not be changed.
type Cache struct {
	Config
	warned sync.Map // the collections of which it was said that they are polled

	mu      sync.Mutex
	mirrors map[cluster.Collection]*mirror
}

// New returns an empty cache.
func New(cfg Config) *Cache { return &Cache{Config: cfg, mirrors: map[cluster.Collection]*mirror{}} }

// Clear ends every watch.
func (c *Cache) Clear() {
	c.mu.Lock()
	mirrors := c.mirrors
	c.mirrors = map[cluster.Collection]*mirror{}
	c.mu.Unlock()
	for _, m := range mirrors {
		m.idle.Stop()
		m.stop()
		<-m.ended
	}
}

// open returns a collection's mirror, once that has tried to list it.
func (c *Cache) open(ctx context.Context, in cluster.Collection) (*mirror, error) {
	c.mu.Lock()
	m := c.mirrors[in]
	if m == nil {
		m = startMirror(c, in)
		m.idle, c.mirrors[in] = c.Clock.AfterFunc(linger, func() { c.drop(m) }), m
	}
	m.idle.Reset(linger)
	c.mu.Unlock()
	select {
	case <-m.tried:
		return m, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (c *Cache) drop(m *mirror) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.stop(); c.mirrors[m.in] == m {
		delete(c.mirrors, m.in)
	}
}

func (c *Cache) warnOnce(in cluster.Collection, every time.Duration) {
	if _, said := c.warned.LoadOrStore(in, true); !said {
		c.Log.Warn().Msgf("the cluster forbids watching %s, so they are polled every %s", in, every)
	}
}

// View is one look at the cache. Its target is woken once, by the next change to anything that it has read.
type View struct {
	Cache  *Cache
	Target string
	// Every is the pause between polls, where watching is forbidden.
	Every time.Duration
	// Since is the moment, in real time, before which all that the reader depends on was written.
	Since time.Time

	// Stale is set by a read whose answer may be older than Since. A watch can lag, so a rollout that an earlier stage
	// began may still look finished. A read of a second collection sets it too, since one watch can lag behind another.
	Stale bool

	last *mirror // the one that was read last
}

// Get returns an object, or nil if there is none.
func (v *View) Get(ctx context.Context, in cluster.Collection, name string) (*cluster.Object, error) {
	m, err := v.Cache.open(ctx, in)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	m.enrol(v)
	m.byName.add(name, v.Target)
	object, known := m.objects[name]
	unlisted, err := m.forbidden(), m.err
	m.mu.Unlock()
	if !unlisted {
		return object, err
	}
	if v.Stale = true; known {
		return object, nil
	}
	if object, err = v.Cache.Source.Get(ctx, in, name); err == nil {
		v.Cache.warnOnce(in, v.Every)
		m.keepUntilNextPoll(name, object)
	}
	return object, err
}

// List returns the objects that match, in no order.
func (v *View) List(ctx context.Context, in cluster.Collection, selector labels.Selector) ([]*cluster.Object, error) {
	m, err := v.Cache.open(ctx, in)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.enrol(v)
	if m.bySelector[[2]string{v.Target, selector.String()}] = selector; m.err != nil {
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

// DeletedJob returns the last state of a Job whose deletion a watch has seen lately, or nil.
// One with a short ttlSecondsAfterFinished can finish and go between two looks.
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
