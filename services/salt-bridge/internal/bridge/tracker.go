package bridge

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
)

// tracker tracks whether each minion is registered and reachable, and publishes one event for each change. Publishing
// is its only purpose. The actions always ask the master, and never use the tracker's data.
//
// Responses can arrive out of order. So each observation carries the logical time at which its request was made. The
// tracker ignores an observation if it already has a newer observation of the same minion.
type tracker struct {
	publish func(what, name string, fact api.Fact)

	mu                    sync.Mutex
	clock                 logicalTime
	registered, reachable map[string]observation
	keys                  map[string]salt.Key // the latest full listing of the master's keys
	// recalled holds the facts from before the last reset, until a listing has shown which keys are left.
	recalled map[string]api.Fact
}

// logicalTime is a counter that orders requests and events.
type logicalTime uint64

// observation says whether a minion was registered, or reachable, at some time.
type observation struct {
	value bool
	asOf  logicalTime
}

func newTracker(publish func(what, name string, fact api.Fact)) *tracker {
	return &tracker{publish: publish, registered: map[string]observation{}, reachable: map[string]observation{}}
}

// reset forgets all observations, so that the state of every minion is published again. It holds back new observations
// until recall, which is Worker.Recall, has returned.
func (tr *tracker) reset(ctx context.Context, recall func(context.Context) map[string]map[string]api.Fact) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.registered, tr.reachable, tr.recalled = map[string]observation{}, map[string]observation{}, recall(ctx)[""]
}

// now advances the logical clock and returns the new time.
func (tr *tracker) now() logicalTime {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.clock++
	return tr.clock
}

// accepted records that a minion's key is accepted.
func (tr *tracker) accepted(id string, at logicalTime) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.setRegistered(id, true, at)
}

// started records that a minion has just connected. Its next answer to a ping is then published as a reachable event.
func (tr *tracker) started(id string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.clock++
	tr.reachable[id] = observation{asOf: tr.clock}
}

// listed records a full listing of the master's keys.
func (tr *tracker) listed(keys map[string]salt.Key, at logicalTime) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.keys = keys
	for id := range tr.recalled {
		if _, observed := tr.registered[id]; !observed && !keys[id].Accepted {
			tr.registered[id] = observation{value: true} // so that the loop below publishes the key's removal
		}
	}
	tr.recalled = nil
	for id := range tr.registered {
		if !keys[id].Accepted {
			tr.setRegistered(id, false, at)
		}
	}
	for id, key := range keys {
		if key.Accepted {
			tr.setRegistered(id, true, at)
		}
	}
}

func (tr *tracker) lastListed(id string) salt.Key {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.keys[id]
}

// pinged records which minions answered a ping and which did not.
func (tr *tracker) pinged(asked []string, answered map[string]bool, at logicalTime) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, id := range asked {
		if answered[id] {
			tr.setRegistered(id, true, at)
		}
		tr.set(tr.reachable, id, observation{answered[id], at}, api.WhatReachable, api.WhatUnreachable)
	}
}

func (tr *tracker) setRegistered(id string, value bool, at logicalTime) {
	changed := tr.set(tr.registered, id, observation{value, at}, api.WhatRegistered, api.WhatUnregistered)
	if changed && !value {
		tr.reachable[id] = observation{asOf: at}
	}
}

// set stores an observation, unless a newer observation is already stored. If the value has changed, set publishes the
// event onTrue or onFalse, according to the new value, and returns true.
func (tr *tracker) set(observations map[string]observation, id string, latest observation, onTrue, onFalse string) bool {
	old := observations[id]
	if latest.asOf < old.asOf {
		return false
	}
	observations[id] = latest
	if latest.value == old.value {
		return false
	}
	what := onFalse
	if latest.value {
		what = onTrue
	}
	tr.publish(what, id, api.Fact{State: what})
	return true
}

// acceptedIDs returns the ids of the minions whose keys are accepted.
func acceptedIDs(keys map[string]salt.Key) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(keys)), func(id string) bool { return !keys[id].Accepted })
}
