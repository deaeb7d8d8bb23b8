package worker

import "sync"

// cacheSize is how many values a cache holds before it is emptied.
const cacheSize = 32

// cache computes each value once, however many tries ask for it at the same time. It keeps no errors.
type cache[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]func() (V, error)
}

func (c *cache[K, V]) get(key K, compute func() (V, error)) (V, error) {
	c.mu.Lock()
	once := c.values[key]
	if once == nil {
		if c.values == nil || len(c.values) >= cacheSize {
			c.values = map[K]func() (V, error){}
		}
		once = sync.OnceValues(compute)
		c.values[key] = once
	}
	c.mu.Unlock()
	value, err := once()
	if err != nil {
		c.mu.Lock()
		delete(c.values, key)
		c.mu.Unlock()
	}
	return value, err
}
