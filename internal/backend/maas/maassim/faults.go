package maassim

import "time"

// Fault is something that goes wrong with one machine.
type Fault int

// The faults that Inject can cause.
const (
	// FailCommissioning ends commissioning in Failed commissioning.
	FailCommissioning Fault = iota + 1
	// FailTesting ends commissioning in Failed testing.
	FailTesting
	// FailDeployment ends an installation in Failed deployment.
	FailDeployment
	// HangCommissioning keeps the machine in Commissioning until the operation is aborted.
	HangCommissioning
	// HangDeploying keeps the machine in Deploying until the operation is aborted or the machine is released.
	HangDeploying
	// DeadBMC answers 503 to a write that must power the machine on. The machine falls back to New or Allocated.
	DeadBMC
	// RejectEnlistment answers 400 to the creation of the machine.
	RejectEnlistment
	// Conflict answers 409 with Retry-After to a write, as after a database conflict.
	Conflict
	// LoseAnswer applies a write, but answers 504.
	LoseAnswer
	// RejectSettings answers 400 to a change of the network or the storage.
	RejectSettings
	// FailReleasing ends a release in Releasing failed.
	FailReleasing
	// FailErasing ends the erasing of disks in Failed disk erasing.
	FailErasing
	// LateEvents hides an event for 2 s, so that later events appear first. A client that only asks for IDs above the
	// highest it has seen then misses the event.
	LateEvents
	// NoEvents leaves an event out of the log, as MAAS 3.7 does with the end of an installation.
	NoEvents
	// FailPowerOn ends commissioning in Failed commissioning before any script has run. As in MAAS, the scripts are
	// still marked as failed.
	FailPowerOn
	// DropWrite answers 200 to a write, but does not apply it.
	DropWrite
)

// Always is a count for Inject that makes a fault occur every time.
const Always = -1

type injected struct {
	fault Fault
	times int
}

// Inject makes a fault occur for a machine at each of the next opportunities, up to the given number of times. The
// machine need not exist yet.
func (s *MAAS) Inject(name string, fault Fault, times int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[nameKey(name)] = append(s.faults[nameKey(name)], injected{fault, times})
}

// triggerFault reports whether the fault is due for the machine. If so, it uses up one of the fault's occurrences.
func (s *MAAS) triggerFault(name string, fault Fault) bool {
	for i := range s.faults[nameKey(name)] {
		if f := &s.faults[nameKey(name)][i]; f.fault == fault && f.times != 0 {
			if f.times > 0 {
				f.times--
			}
			return true
		}
	}
	return false
}

// SetDown simulates an outage behind a proxy: every request gets a 502. Running operations continue.
func (s *MAAS) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

// SetDelay delays every request before it is handled.
func (s *MAAS) SetDelay(delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delay = delay
}

// SetEventLag hides each new event for the given time, as a slow transaction does. If the lag is then set back to 0,
// later events appear before the hidden events.
func (s *MAAS) SetEventLag(lag time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.eventLag = lag
}
