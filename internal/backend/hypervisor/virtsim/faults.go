package virtsim

import (
	"path"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// Fault is something that goes wrong.
type Fault int

// Faults.
const (
	// Unreachable drops a hypervisor's connections and turns new ones away. Its VMs keep running.
	Unreachable Fault = iota
	// FailsToStart has the hypervisor refuse to start a VM.
	FailsToStart
	// FailsToStop has the hypervisor refuse to stop a VM.
	FailsToStop
)

// Always is the number of times for a fault that does not pass.
const Always = -1

type subject struct {
	fault Fault
	name  string
}

// Inject has a fault strike the named hypervisor or VM the next so many times. Zero times lifts it.
func (s *Sim) Inject(name string, fault Fault, times int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[subject{fault, name}] = times
	if fault == Unreachable && times != 0 {
		for c := range s.host(name).conns {
			c.drop()
		}
	}
}

// PowerOff stops a running VM, as `virsh destroy` would.
func (s *Sim) PowerOff(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.hosts {
		if d := h.domains[name]; d != nil && d.status.State == hypervisor.Running {
			h.change(d, hypervisor.Stopped, "destroyed")
		}
	}
}

// Set puts a VM in a state, as someone other than muster might, and hypervisor.Undefined removes it with its disks.
// A VM that does not exist is made first, with muster's mark and no disks.
func (s *Sim) Set(host, name string, state hypervisor.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.host(host)
	if h.domains[name] == nil {
		bare := hypervisor.Domain{Name: name, UUID: hypervisor.UUID(name), Mark: hypervisor.Made}
		h.domains[name] = &domain{Domain: bare, standIn: true}
	}
	if state == hypervisor.Undefined {
		h.change(h.domains[name], hypervisor.Stopped, "")
		for _, disk := range h.domains[name].Disks {
			delete(h.volumes, path.Base(disk.Path))
		}
		defer delete(h.domains, name)
	}
	h.change(h.domains[name], state, "")
}

// DropStandIn removes a VM if Set made it. Such a VM has no hardware, and so matches no plan.
func (s *Sim) DropStandIn(host, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.host(host); h.domains[name] != nil && h.domains[name].standIn {
		h.change(h.domains[name], hypervisor.Stopped, "")
		h.change(h.domains[name], hypervisor.Undefined, "")
		delete(h.domains, name)
	}
}

func (s *Sim) strikes(fault Fault, name string) bool {
	left := s.faults[subject{fault, name}]
	if left > 0 {
		s.faults[subject{fault, name}]--
	}
	return left != 0
}
