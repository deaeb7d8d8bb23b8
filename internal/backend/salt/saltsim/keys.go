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

// Fingerprint returns that of the key which a minion has now.
func (s *Master) Fingerprint(name string) (own string) {
	s.locked(func() { own = s.minion(name).own })
	return own
}

// SetFingerprint makes out that a minion's key has had this fingerprint all along.
func (s *Master) SetFingerprint(name, fingerprint string) {
	s.locked(func() {
		m := s.minion(name)
		if m.filed == m.own {
			m.filed = fingerprint
		}
		m.own = fingerprint
	})
}

// Reject rejects the minion's key, as an operator might.
func (s *Master) Reject(name string) {
	s.locked(func() {
		s.minion(name).key = rejected
		s.fire("salt/key", object{"id": name, "act": "rejected", "result": true})
	})
}

// wheel serves the key functions. It takes ids, and no globs.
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
	case "key.finger", "key.print": // a key is no more than its fingerprint
		lists := map[string]object{accepted: {}, pending: {}, rejected: {}}
		for _, m := range minions {
			if m.key != "" {
				lists[m.key][m.id] = m.filed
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
		if m.key != "" {
			lists[m.key] = append(lists[m.key], m.id)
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
	if m.key != pending {
		return
	}
	m.key = accepted
	s.fire("salt/key", object{"id": m.id, "act": "accepted", "result": true})
	if m.up {
		s.signIn(m)
	}
}

// deleteKey has a minion that is up present its key again, as one with rejected_retry does.
func (s *Master) deleteKey(m *minion) {
	if m.key == "" || m.strikes(KeyStays) {
		return
	}
	m.key, m.denied = "", false
	s.fire("salt/key", object{"id": m.id, "act": "delete", "result": true})
	if m.up {
		s.later(m, s.cfg.Register, func() { s.signIn(m) })
	}
}
