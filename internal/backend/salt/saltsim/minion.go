package saltsim

import "math/rand/v2"

// Fault is a simulated failure of a minion. See Master.Inject.
type Fault string

// The faults that can be injected.
const (
	NeverRegisters   Fault = "never registers"       // after a boot, the minion does not present its key
	DoesNotAnswer    Fault = "does not answer"       // a job or a ping never reaches the minion
	AnswersWithError Fault = "answers with an error" // a job or a ping returns an error, as in blackout mode
	RefreshFails     Fault = "refresh fails"         // after a refresh, the pillar does not render
	StateFails       Fault = "a state fails"         // the first state of a state.sls fails
	StateHangs       Fault = "a state hangs"         // a state.sls keeps running until Heal is called
	KeyStays         Fault = "its key stays"         // key.delete does not delete the minion's key
	CallFails        Fault = "a call fails"          // a published job that applies no states returns code 1
	CallHangs        Fault = "a call hangs"          // such a job keeps running until Heal is called
	RebootFails      Fault = "the reboot fails"      // the reboot command exits with 1
	RebootIsKilled   Fault = "the reboot is killed"  // the reboot command gets SIGTERM, and the host stays up until Boot
	RebootIsDelayed  Fault = "the reboot is delayed" // the reboot command exits with 0, and the host stays up until Boot
)

// Always is the count for Inject that makes a fault occur every time, until Heal is called.
const Always = -1

type minion struct {
	id string
	// keyList names the master's list that contains the minion's key. It is "" if the master has no key for the minion.
	keyList string
	// denied means that the master has denied a second key for this id.
	denied bool
	// ownKey is the fingerprint of the minion's key. keyOnMaster is the fingerprint of the key that the master has stored.
	ownKey, keyOnMaster string
	pillar              map[string]any
	boots               int
	returns             any // the value of each function that the simulator does not know
	// up means that the minion has presented its key since its last boot.
	up bool
	// stuck means that NeverRegisters has stopped the minion from presenting its key.
	stuck bool

	faults  map[Fault]int // how many more times each fault occurs
	random  *rand.Rand
	seen    []string            // the ids of the jobs received since the last boot
	running map[string]lowstate // by job id
	hanging []func()            // for each hanging job, a function that finishes the job
	applied map[string]bool     // the SLS names that have been applied
	history []*StateJob         // every state.sls that was started outside test mode
}

// minion returns the minion with the given id, and creates it if necessary.
func (s *Master) minion(id string) *minion {
	if s.minions[id] == nil {
		s.minions[id] = &minion{
			id: id, ownKey: fingerprint(id), returns: true,
			faults: map[Fault]int{}, running: map[string]lowstate{}, applied: map[string]bool{},
		}
	}
	return s.minions[id]
}

// Add adds a minion that is already connected and has an accepted key.
func (s *Master) Add(name string) {
	s.locked(func() {
		m := s.minion(name)
		m.keyList, m.keyOnMaster, m.denied = accepted, m.ownKey, false
		s.signIn(m)
	})
}

// Boot starts or restarts a minion, which presents its key a little later. A restarted minion loses its running jobs.
func (s *Master) Boot(name string) { s.locked(func() { s.boot(s.minion(name)) }) }

// Rebuild is like Boot, but gives the minion a new key. The master denies the new key if it still has the old one.
func (s *Master) Rebuild(name string) {
	s.locked(func() {
		m := s.minion(name)
		m.ownKey = fingerprint(m.ownKey)
		clear(m.applied)
		s.boot(m)
	})
}

// SetPillar gives a minion its pillar.
func (s *Master) SetPillar(name string, pillar map[string]any) {
	s.locked(func() { s.minion(name).pillar = pillar })
}

// SetReturn sets what a minion returns from the functions that the simulator does not know. The default is true.
func (s *Master) SetReturn(name string, value any) {
	s.locked(func() { s.minion(name).returns = value })
}

// Send makes a minion send a custom event, as event.send does.
func (s *Master) Send(name, tag string, data any) {
	s.locked(func() { s.fire(tag, object{"id": name, "cmd": "_minion_event", "tag": tag, "data": data}) })
}

// Inject makes a fault occur the next `times` times that it applies to the minion. The minion need not exist yet.
func (s *Master) Inject(name string, fault Fault, times int) {
	s.locked(func() { s.minion(name).faults[fault] = times })
}

// Heal removes a minion's faults and finishes its hanging jobs. If NeverRegisters had stopped the minion from
// presenting its key, the minion presents the key a little later.
func (s *Master) Heal(name string) {
	s.locked(func() {
		m := s.minion(name)
		for _, end := range m.hanging {
			end()
		}
		m.hanging = nil
		clear(m.faults)
		if m.stuck {
			s.boot(m)
		}
	})
}

// takeFault reports whether a fault occurs now. If so, it uses up one of the injected occurrences.
func (m *minion) takeFault(fault Fault) bool {
	if m.faults[fault] == 0 {
		return false
	}
	m.faults[fault] = max(m.faults[fault]-1, Always)
	return true
}

func (s *Master) boot(m *minion) {
	m.boots++
	m.up, m.seen, m.hanging = false, nil, nil
	clear(m.running)
	m.stuck = m.takeFault(NeverRegisters)
	if !m.stuck {
		s.later(m, s.cfg.Register, func() { s.signIn(m) })
	}
}

// signIn makes a minion present its key to the master, and fires the events that a real master would fire.
func (s *Master) signIn(m *minion) {
	m.up = true
	if m.keyList == "" {
		m.keyList, m.keyOnMaster = pending, m.ownKey
		if s.cfg.AutoAccept {
			m.keyList = accepted
		}
	}
	act := map[string]string{accepted: "accept", pending: "pend", rejected: "reject"}[m.keyList]
	if m.keyList != rejected && m.keyOnMaster != m.ownKey {
		act, m.denied = "denied", true
	}
	s.fire("salt/auth", object{"id": m.id, "act": act})
	if m.connected() {
		s.fire("salt/minion/"+m.id+"/start", object{"id": m.id, "cmd": "_minion_event"})
	}
}

func (m *minion) connected() bool { return m.up && m.keyList == accepted && m.keyOnMaster == m.ownKey }

// receives reports whether a job that is published now reaches the minion.
func (m *minion) receives() bool { return m.connected() && !m.takeFault(DoesNotAnswer) }
