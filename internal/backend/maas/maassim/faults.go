package maassim

import "time"

// Fault is something that goes wrong with one machine.
type Fault int

// Faults.
const (
	// FailCommissioning ends commissioning in Failed commissioning.
	FailCommissioning Fault = iota + 1
	// FailTesting ends commissioning in Failed testing.
	FailTesting
	// FailDeployment ends an installation in Failed deployment.
	FailDeployment
	// HangCommissioning leaves the machine Commissioning until someone aborts that.
	HangCommissioning
	// HangDeploying leaves the machine Deploying until someone aborts that or releases it.
	HangDeploying
	// DeadBMC answers 503 to a write that needs power, and drops the machine back to New or Allocated.
	DeadBMC
	// RejectEnlistment answers 400 to the creation of the machine.
	RejectEnlistment
	// Conflict answers 409 with Retry-After to a write, as after a database conflict.
	Conflict
	// LoseAnswer carries out a write, and answers 504.
	LoseAnswer
	// RejectSettings answers 400 to a change of the network or the storage.
	RejectSettings
	// FailReleasing ends a release in Releasing failed.
	FailReleasing
	// FailErasing ends the erasing of disks in Failed disk erasing.
	FailErasing
	// LateEvents hides an event for 2 s, in which others overtake it: that is how a cursor comes to lose events.
	LateEvents
	// NoEvents leaves an event out of the log, as MAAS 3.7 does with the end of an installation.
	NoEvents
	// FailPowerOn ends commissioning in Failed commissioning before any script has run. MAAS marks those as failed.
	FailPowerOn
	// DropWrite answers 200 to a write, and does not carry it out.
	DropWrite
)

// Always makes a fault strike every time.
const Always = -1

type injected struct {
	fault Fault
	times int
}

// Inject makes a fault strike a machine the next so many times that it can. The machine need not exist yet.
func (s *MAAS) Inject(name string, fault Fault, times int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[key(name)] = append(s.faults[key(name)], injected{fault, times})
}

func (s *MAAS) strikes(name string, fault Fault) bool {
	for i := range s.faults[key(name)] {
		if f := &s.faults[key(name)][i]; f.fault == fault && f.times != 0 {
			f.times = max(f.times-1, Always)
			return true
		}
	}
	return false
}

// SetDown has every request answered by a proxy's 502, while the machines carry on.
func (s *MAAS) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

// SetDelay has every request wait so long before it is carried out.
func (s *MAAS) SetDelay(delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delay = delay
}

// SetEventLag hides each event from now on for so long, as a slow transaction does. Setting it back to 0 lets later
// events overtake those.
func (s *MAAS) SetEventLag(lag time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.eventLag = lag
}
