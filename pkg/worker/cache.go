package worker

import (
	"context"
	"sync"

	"k8s.io/utils/lru"

	"github.com/muster-fleet/muster/internal/process/panics"
)

// cache is an LRU cache that computes each value only once, even if many tries ask for it at the same time. Errors are
// not cached.
type cache[K comparable, V any] struct {
	mu     sync.Mutex
	values *lru.Cache
}

func newCache[K comparable, V any](size int) *cache[K, V] { return &cache[K, V]{values: lru.New(size)} }

func (c *cache[K, V]) get(key K, compute func() (V, error)) (V, error) {
	c.mu.Lock()
	once, known := c.values.Get(key)
	if !known {
		once = sync.OnceValues(func() (V, error) { return panics.CatchValue(context.Background(), compute) })
		c.values.Add(key, once)
	}
	c.mu.Unlock()
	value, err := once.(func() (V, error))()
	if err != nil {
		c.values.Remove(key)
	}
	return value, err
}
