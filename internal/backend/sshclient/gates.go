package sshclient

import (
	"context"
	"sync"
)

// gates limits how many callers are at each of many places at once. A place takes memory only while it is in use.
type gates struct {
	mu      sync.Mutex
	byPlace map[string]*gate
}

type gate struct {
	inside chan struct{}
	users  int // those inside, and those who wait
}

// enter waits until fewer than limit callers are at a place. The caller must call leave once.
func (g *gates) enter(ctx context.Context, place string, limit int) (leave func(), err error) {
	g.mu.Lock()
	if g.byPlace == nil {
		g.byPlace = map[string]*gate{}
	}
	entrance := g.byPlace[place]
	if entrance == nil {
		entrance = &gate{inside: make(chan struct{}, limit)}
		g.byPlace[place] = entrance
	}
	entrance.users++
	g.mu.Unlock()

	forget := func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		entrance.users--
		if entrance.users == 0 {
			delete(g.byPlace, place)
		}
	}
	select {
	case entrance.inside <- struct{}{}:
		return func() {
			<-entrance.inside
			forget()
		}, nil
	case <-ctx.Done():
		forget()
		return nil, context.Cause(ctx)
	}
}
