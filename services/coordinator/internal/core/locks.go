package core

import (
	"container/list"
	"net/netip"
	"strings"
)

// Locks lets only one work at a time change a host, across all runs. The zero value is ready to use.
//
// Plans can spell one host in several ways. Letter case is ignored, and the short name cmp01 conflicts with any
// cmp01.DOMAIN. Full names in different domains are different hosts. The same name on two backends of one service also
// means different hosts.
type Locks struct {
	holders map[lockKey]*list.List // of *work
}

// lockKey is a name under which holders are listed.
type lockKey struct {
	name string
	// inAnyDomain makes this the key for all full names of the form name.DOMAIN.
	inAnyDomain bool
}

// heldLock locates one of a work's entries in Locks, so that the entry can be removed.
type heldLock struct {
	key   lockKey
	entry *list.Element
}

// lockKeys returns the keys that a work on the named host takes, and the keys that must be free first.
func lockKeys(name string) (own, conflicting []lockKey) {
	name = strings.ToLower(name)
	exact := lockKey{name: name}
	// An address, or a Kubernetes object such as Job/default/migrate.v2, has no short form.
	if _, err := netip.ParseAddr(name); err == nil || strings.Contains(name, "/") {
		return []lockKey{exact}, []lockKey{exact}
	}
	host, domain, _ := strings.Cut(name, ".")
	short, full := lockKey{name: host}, lockKey{name: host, inAnyDomain: true}
	// A machine in MAAS's default domain may appear in a plan under any domain, so treat its name as a short name.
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
		w.heldLocks = append(w.heldLocks, heldLock{key, l.holders[key].PushBack(w)})
	}
}

// holder returns a work that holds a lock on the same host as w, or nil.
func (l *Locks) holder(w *work) *work {
	_, conflicting := lockKeys(w.target.Name)
	for _, key := range conflicting {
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

// onTwoBackends tells whether two stages use different backends of one service, such as two MAAS regions. It is false
// for two different services, because a Salt master may serve the machines of any region. For a block, it must hold for
// each of the block's changing stages.
func onTwoBackends(a, b *stage) bool {
	for _, x := range a.writers {
		for _, y := range b.writers {
			if x.action.Service != y.action.Service || x.backend() == y.backend() {
				return false
			}
		}
	}
	return len(a.writers) > 0 && len(b.writers) > 0
}

// locksHost tells whether the work holds its host against other runs. A block holds the host from entry to exit, even
// if it only waits: something outside muster may be changing the host meanwhile.
func (w *work) locksHost() bool {
	if w.stage.IsBlock() {
		return !w.run.start.Check
	}
	return w.block == nil && w.writes()
}

func (l *Locks) release(w *work) {
	for _, held := range w.heldLocks {
		holders := l.holders[held.key]
		holders.Remove(held.entry)
		if holders.Len() == 0 {
			delete(l.holders, held.key)
		}
	}
	w.heldLocks = nil
	w.awaitingUnlock.wake()
}

// Unlock frees every host that the run holds. Call it on a run that will not be continued.
func (r *Run) Unlock() {
	for _, s := range r.stages {
		for _, w := range s.works {
			if w.activity != nil {
				r.locks.release(w)
			}
		}
	}
}
