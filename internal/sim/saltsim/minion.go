package saltsim

import (
	"math/rand/v2"
	"slices"
)

// The lists in which the master keeps keys.
const (
	accepted = "minions"
	pending  = "minions_pre"
	rejected = "minions_rejected"
	denied   = "minions_denied"
)

// Fault is a way in which a minion goes wrong.
type Fault string

// Faults, each with the occasion on which it strikes.
const (
	NeverRegisters Fault = "never registers" // a boot: the minion presents no key
	DoesNotAnswer  Fault = "does not answer" // any job, pings included: it never arrives
	RefreshFails   Fault = "refresh fails"   // a refresh: the pillar does not render
	StateFails     Fault = "a state fails"   // a state.sls: its first state fails
)

// Always makes a fault strike until Heal.
const Always = -1

type minion struct {
	id string
	// key is the list that holds its key, if any. denied tells that it now has another, which the master turned down.
	key    string
	denied bool
	// life counts its boots. It is up from when it presents its key, and held while NeverRegisters keeps it from that.
	life     int
	up, held bool

	faults  map[Fault]int
	random  *rand.Rand
	seen    []string          // the ids of its jobs in this life
	running map[string]string // functions, by job id
	applied map[string]bool   // SLS names
}

func (s *Master) minion(id string) *minion {
	if s.minions[id] == nil {
		s.minions[id] = &minion{id: id, faults: map[Fault]int{}, running: map[string]string{}, applied: map[string]bool{}}
	}
	return s.minions[id]
}

// Add puts a minion there whose key is accepted, and which is connected.
func (s *Master) Add(name string) {
	s.locked(func() {
		m := s.minion(name)
		m.key, m.denied = accepted, false
		s.signIn(m)
	})
}

// Boot starts a minion, which presents its key a little later. One that was running loses its jobs.
func (s *Master) Boot(name string) { s.locked(func() { s.boot(s.minion(name)) }) }

// Rebuild is Boot with a new key, which the master denies if it holds another.
func (s *Master) Rebuild(name string) {
	s.locked(func() {
		m := s.minion(name)
		m.denied = m.key != ""
		clear(m.applied)
		s.boot(m)
	})
}

// Reject rejects the minion's key, as an operator might.
func (s *Master) Reject(name string) {
	s.locked(func() {
		s.minion(name).key = rejected
		s.fire("salt/key", object{"id": name, "act": "rejected", "result": true})
	})
}

// Inject makes a fault strike a minion the next so many times that it can. The minion need not exist yet.
func (s *Master) Inject(name string, fault Fault, times int) {
	s.locked(func() { s.minion(name).faults[fault] = times })
}

// Heal ends a minion's faults. If one kept it from registering, it does so a little later.
func (s *Master) Heal(name string) {
	s.locked(func() {
		m := s.minion(name)
		if clear(m.faults); m.held {
			s.boot(m)
		}
	})
}

func (m *minion) strikes(fault Fault) bool {
	if m.faults[fault] == 0 {
		return false
	}
	m.faults[fault] = max(m.faults[fault]-1, Always)
	return true
}

func (s *Master) boot(m *minion) {
	m.life++
	m.up, m.seen = false, nil
	clear(m.running)
	if m.held = m.strikes(NeverRegisters); !m.held {
		s.later(m, s.cfg.Register, func() { s.signIn(m) })
	}
}

func (s *Master) signIn(m *minion) {
	m.up = true
	if m.key == "" {
		if m.key = pending; s.cfg.AutoAccept {
			m.key = accepted
		}
	}
	act := map[string]string{accepted: "accept", pending: "pend", rejected: "reject"}[m.key]
	if m.denied {
		act = "denied"
	}
	s.fire("salt/auth", object{"id": m.id, "act": act})
	if m.connected() {
		s.fire("salt/minion/"+m.id+"/start", object{"id": m.id, "cmd": "_minion_event"})
	}
}

func (m *minion) connected() bool { return m.up && m.key == accepted && !m.denied }

// receives tells whether a job that is published now reaches the minion.
func (m *minion) receives() bool { return m.connected() && !m.strikes(DoesNotAnswer) }

func (s *Master) listKeys() map[string][]string {
	lists := map[string][]string{accepted: {}, pending: {}, rejected: {}, denied: {}, "local": {"master.pem", "master.pub"}}
	for id, m := range s.minions {
		if m.key != "" {
			lists[m.key] = append(lists[m.key], id)
		}
		if m.denied && m.up {
			lists[denied] = append(lists[denied], id)
		}
	}
	for _, ids := range lists {
		slices.Sort(ids)
	}
	return lists
}

func (s *Master) acceptKey(id string) map[string][]string {
	m := s.minions[id]
	if m == nil || m.key != pending {
		return map[string][]string{}
	}
	m.key = accepted
	s.fire("salt/key", object{"id": id, "act": "accepted", "result": true})
	if m.up {
		s.signIn(m)
	}
	return map[string][]string{accepted: {id}}
}
