package saltsim

import "math/rand/v2"

// Fault is a way in which a minion goes wrong.
type Fault string

// Faults, each with the occasion on which it strikes.
const (
	NeverRegisters   Fault = "never registers"       // a boot: the minion presents no key
	DoesNotAnswer    Fault = "does not answer"       // any job, pings included: it never arrives
	AnswersWithError Fault = "answers with an error" // any job, pings included: as in blackout mode
	RefreshFails     Fault = "refresh fails"         // a refresh: the pillar does not render
	StateFails       Fault = "a state fails"         // a state.sls: its first state fails
	StateHangs       Fault = "a state hangs"         // a state.sls: it runs until Heal
	KeyStays         Fault = "its key stays"         // a key.delete: the master keeps the key
)

// Always makes a fault strike until Heal.
const Always = -1

type minion struct {
	id string
	// key is the list in which the master holds a key for it, if any. denied tells that it has turned another down.
	key    string
	denied bool
	// own is the fingerprint of the minion's key, and filed that of the one which the master holds.
	own, filed string
	pillar     map[string]any
	// life counts its boots. It is up from when it presents its key, and held while NeverRegisters keeps it from that.
	life     int
	up, held bool

	faults  map[Fault]int
	random  *rand.Rand
	seen    []string          // the ids of its jobs in this life
	running map[string]string // functions, by job id
	hanging []func()          // ends each job that hangs
	applied map[string]bool   // SLS names
}

func (s *Master) minion(id string) *minion {
	if s.minions[id] == nil {
		s.minions[id] = &minion{
			id: id, own: fingerprint(id), faults: map[Fault]int{}, running: map[string]string{}, applied: map[string]bool{},
		}
	}
	return s.minions[id]
}

// Add puts a minion there whose key is accepted, and which is connected.
func (s *Master) Add(name string) {
	s.locked(func() {
		m := s.minion(name)
		m.key, m.filed, m.denied = accepted, m.own, false
		s.signIn(m)
	})
}

// Boot starts a minion, which presents its key a little later. One that was running loses its jobs.
func (s *Master) Boot(name string) { s.locked(func() { s.boot(s.minion(name)) }) }

// Rebuild is Boot with a new key, which the master denies if it holds another.
func (s *Master) Rebuild(name string) {
	s.locked(func() {
		m := s.minion(name)
		m.own = fingerprint(m.own)
		clear(m.applied)
		s.boot(m)
	})
}

// SetPillar gives a minion its pillar.
func (s *Master) SetPillar(name string, pillar map[string]any) {
	s.locked(func() { s.minion(name).pillar = pillar })
}

// Send has a minion send an event, as event.send does.
func (s *Master) Send(name, tag string, data any) {
	s.locked(func() { s.fire(tag, object{"id": name, "cmd": "_minion_event", "tag": tag, "data": data}) })
}

// Inject makes a fault strike a minion the next so many times that it can. The minion need not exist yet.
func (s *Master) Inject(name string, fault Fault, times int) {
	s.locked(func() { s.minion(name).faults[fault] = times })
}

// Heal ends a minion's faults. If one kept it from registering, it does so a little later.
func (s *Master) Heal(name string) {
	s.locked(func() {
		m := s.minion(name)
		for _, end := range m.hanging {
			end()
		}
		m.hanging = nil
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
	m.up, m.seen, m.hanging = false, nil, nil
	clear(m.running)
	if m.held = m.strikes(NeverRegisters); !m.held {
		s.later(m, s.cfg.Register, func() { s.signIn(m) })
	}
}

func (s *Master) signIn(m *minion) {
	m.up = true
	if m.key == "" {
		if m.key, m.filed = pending, m.own; s.cfg.AutoAccept {
			m.key = accepted
		}
	}
	act := map[string]string{accepted: "accept", pending: "pend", rejected: "reject"}[m.key]
	if m.key != rejected && m.filed != m.own {
		act, m.denied = "denied", true
	}
	s.fire("salt/auth", object{"id": m.id, "act": act})
	if m.connected() {
		s.fire("salt/minion/"+m.id+"/start", object{"id": m.id, "cmd": "_minion_event"})
	}
}

func (m *minion) connected() bool { return m.up && m.key == accepted && m.filed == m.own }

// receives tells whether a job that is published now reaches the minion.
func (m *minion) receives() bool { return m.connected() && !m.strikes(DoesNotAnswer) }
