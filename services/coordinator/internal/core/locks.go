package core

import (
	"container/list"
	"net/netip"
	"strings"
)

// Locks lets one piece of work change a host at a time, across runs. The zero value is ready to use.
//
// Plans may spell one host in several ways. Letter case does not count, and a short name such as cmp01 may mean any
// cmp01.DOMAIN. Two full names in different domains are two hosts. So is one name on two backends of the same service.
type Locks struct {
	holders map[lockKey]*list.List // of *work
}

// lockKey is a name under which holders are listed.
type lockKey struct {
	name string
	// inAnyDomain lists the holders of all full names that begin with name.
	inAnyDomain bool
}

// heldLock is one entry of a work in Locks.
type heldLock struct {
	key   lockKey
	entry *list.Element
}

// lockKeys returns the keys that a holder of this name is listed under, and the keys whose holders it must wait for.
func lockKeys(name string) (own, rivals []lockKey) {
	name = strings.ToLower(name)
	exact := lockKey{name: name}
	// An address, or a Kubernetes object such as Job/default/migrate.v2, has no short form.
	if _, err := netip.ParseAddr(name); err == nil || strings.Contains(name, "/") {
		return []lockKey{exact}, []lockKey{exact}
	}
	host, domain, _ := strings.Cut(name, ".")
	short, full := lockKey{name: host}, lockKey{name: host, inAnyDomain: true}
	// A plan may call a machine in MAAS's stock domain by a name in any other.
	if domain == "" || domain == "maas" {
		return []lockKey{short}, []lockKey{short, full}
	}
	return []lockKey{exact, full}, []lockKey{exact, short}
}

func (l *Locks) take(w *work) {
	if l.holders == nil {
		l.holders = map[lockKey]*list.List{}
	}
	own, _ := lockKeys(w.target.Name)
	for _, key := range own {
		if l.holders[key] == nil {
			l.holders[key] = list.New()
		}
		w.held = append(w.held, heldLock{key, l.holders[key].PushBack(w)})
	}
}

// holder returns a work that may be changing the same host as w, if there is one.
func (l *Locks) holder(w *work) *work {
	_, rivals := lockKeys(w.target.Name)
	for _, key := range rivals {
		if holders := l.holders[key]; holders != nil {
			for entry := holders.Front(); entry != nil; entry = entry.Next() {
				if other := entry.Value.(*work); !onTwoBackends(w.stage, other.stage) {
					return other
				}
			}
		}
	}
	return nil
}

// onTwoBackends tells whether two stages use different backends of one service, such as two MAAS regions.
// The backends of two services cannot be compared: a Salt master may well serve the machines of any region.
func onTwoBackends(a, b *stage) bool {
	return a.action.Service == b.action.Service && a.backend() != b.backend()
}

func (l *Locks) release(w *work) {
	for _, held := range w.held {
		holders := l.holders[held.key]
		holders.Remove(held.entry)
		if holders.Len() == 0 {
			delete(l.holders, held.key)
		}
	}
	w.held = nil
	w.untilUnlocked.wake()
}

// Unlock frees every host that the run holds. Call it on a run that will not be continued.
func (r *Run) Unlock() {
	for _, s := range r.stages {
		for _, w := range s.works {
			r.locks.release(w)
		}
	}
}
