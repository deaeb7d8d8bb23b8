package bridge

import (
	"maps"
	"slices"
	"sync"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
)

// fleet publishes each change in what is known of a minion, once. No action decides by it.
//
// Answers overtake one another, so each comes with the moment at which its question was put, and is dropped for a
// minion of which something later is known.
type fleet struct {
	publish func(what, name string, fact api.Fact)

	mu                    sync.Mutex
	clock                 moment
	registered, reachable map[string]belief
	keys                  map[string]salt.Key // the last listing
}

type moment uint64

type belief struct {
	holds bool
	asOf  moment
}

func newFleet(publish func(what, name string, fact api.Fact)) *fleet {
	f := &fleet{publish: publish}
	f.reset()
	return f
}

// reset forgets what was published, so that all of it is published again.
func (f *fleet) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.registered, f.reachable = map[string]belief{}, map[string]belief{}
}

func (f *fleet) now() moment {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.clock++
	return f.clock
}

// accepted notes that a minion's key is accepted.
func (f *fleet) accepted(id string, at moment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setRegistered(id, true, at)
}

// started notes that a minion has connected anew, which makes its next answer news.
func (f *fleet) started(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.clock++
	f.reachable[id] = belief{asOf: f.clock}
}

// listed notes a full listing of the keys.
func (f *fleet) listed(keys map[string]salt.Key, at moment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.keys = keys
	for id := range f.registered {
		if !keys[id].Accepted {
			f.setRegistered(id, false, at)
		}
	}
	for id, key := range keys {
		if key.Accepted {
			f.setRegistered(id, true, at)
		}
	}
}

func (f *fleet) lastListed(id string) salt.Key {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.keys[id]
}

// pinged notes who answered a ping, and who did not.
func (f *fleet) pinged(asked []string, answered map[string]bool, at moment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range asked {
		if answered[id] {
			f.setRegistered(id, true, at)
		}
		f.set(f.reachable, id, belief{answered[id], at}, api.WhatReachable, api.WhatUnreachable)
	}
}

func (f *fleet) setRegistered(id string, holds bool, at moment) {
	if f.set(f.registered, id, belief{holds, at}, api.WhatRegistered, api.WhatUnregistered) && !holds {
		f.reachable[id] = belief{asOf: at}
	}
}

// set tells whether the belief was news, and was published.
func (f *fleet) set(beliefs map[string]belief, id string, b belief, yes, no string) bool {
	old := beliefs[id]
	if b.asOf < old.asOf {
		return false
	}
	if beliefs[id] = b; b.holds == old.holds {
		return false
	}
	what := no
	if b.holds {
		what = yes
	}
	f.publish(what, id, api.Fact{State: what})
	return true
}

// acceptedIDs returns the minions that a listing shows as accepted.
func acceptedIDs(keys map[string]salt.Key) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(keys)), func(id string) bool { return !keys[id].Accepted })
}
