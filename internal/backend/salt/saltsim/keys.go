package saltsim

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The lists in which the master keeps keys.
const (
	accepted = "minions"
	pending  = "minions_pre"
	rejected = "minions_rejected"
	denied   = "minions_denied"
)

func fingerprint(seed string) string {
	return strings.ReplaceAll(fmt.Sprintf("% x", sha256.Sum256([]byte(seed))), " ", ":")
}

// Fingerprint returns the fingerprint of the minion's current key.
func (s *Master) Fingerprint(name string) (ownKey string) {
	s.locked(func() { ownKey = s.minion(name).ownKey })
	return ownKey
}

// SetFingerprint changes the fingerprint of the minion's current key. If the master has the same key, its copy changes
// too.
func (s *Master) SetFingerprint(name, fingerprint string) {
	s.locked(func() {
		m := s.minion(name)
		if m.keyOnMaster == m.ownKey {
			m.keyOnMaster = fingerprint
		}
		m.ownKey = fingerprint
	})
}

// Reject rejects the minion's key, as an operator might.
func (s *Master) Reject(name string) {
	s.locked(func() {
		s.minion(name).keyList = rejected
		s.fire("salt/key", object{"id": name, "act": "rejected", "result": true})
	})
}

// wheel serves Salt's key functions. It supports exact minion ids, but not globs.
func (s *Master) wheel(low lowstate) (value any, ok bool) {
	var minions []*minion
	for id := range strings.SplitSeq(low.Match, ",") {
		if m := s.minions[id]; m != nil {
			minions = append(minions, m)
		}
	}
	switch low.Function {
	case "key.list_all":
		return listKeys(slices.Collect(maps.Values(s.minions))), true
	case "key.finger", "key.print": // the simulator has no real keys, so both return the fingerprint
		lists := map[string]object{accepted: {}, pending: {}, rejected: {}}
		for _, m := range minions {
			if m.keyList != "" {
				lists[m.keyList][m.id] = m.keyOnMaster
			}
		}
		return lists, true
	case "key.accept":
		for _, m := range minions {
			s.acceptKey(m)
		}
	case "key.delete":
		for _, m := range minions {
			s.deleteKey(m)
		}
	default:
		return low.Function + " is not simulated", false
	}
	return listKeys(minions), true
}

func listKeys(minions []*minion) map[string][]string {
	lists := map[string][]string{}
	for _, m := range minions {
		if m.keyList != "" {
			lists[m.keyList] = append(lists[m.keyList], m.id)
		}
		if m.denied {
			lists[denied] = append(lists[denied], m.id)
		}
	}
	for _, ids := range lists {
		slices.Sort(ids)
	}
	return lists
}

func (s *Master) acceptKey(m *minion) {
	if m.keyList != pending {
		return
	}
	m.keyList = accepted
	s.fire("salt/key", object{"id": m.id, "act": "accepted", "result": true})
	if m.up {
		s.signIn(m)
	}
}

// deleteKey deletes a minion's keys. A running minion presents its key again a little later, like a real minion with
// rejected_retry.
func (s *Master) deleteKey(m *minion) {
	if m.keyList == "" || m.takeFault(KeyStays) {
		return
	}
	m.keyList, m.denied = "", false
	s.fire("salt/key", object{"id": m.id, "act": "delete", "result": true})
	if m.up {
		s.later(m, s.cfg.Register, func() { s.signIn(m) })
	}
}
