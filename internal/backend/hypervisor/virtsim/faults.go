package virtsim

import (
	"path"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// Fault is a failure that Inject can simulate.
type Fault int

// The faults that can be injected.
const (
	// Unreachable closes a hypervisor's connections and rejects new connections. The hypervisor's VMs keep running.
	Unreachable Fault = iota
	// FailsToStart makes the hypervisor refuse to start a VM.
	FailsToStart
	// FailsToStop makes the hypervisor refuse to stop a VM.
	FailsToStop
	// IgnoresShutdown makes a guest ignore a request to shut down.
	IgnoresShutdown
)

// Always is a value for Inject's times argument. It makes the fault permanent.
const Always = -1

type faultKey struct {
	fault Fault
	name  string
}

// Inject makes a fault occur on the named hypervisor or VM. times is the number of operations that will fail, and zero
// clears the fault.
func (s *Sim) Inject(name string, fault Fault, times int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[faultKey{fault, name}] = times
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

// Set changes a VM's state, as an administrator might do outside muster. The state hypervisor.Undefined removes the VM
// and its disks. If the VM does not exist, Set first creates a placeholder VM, which has no hardware and appears to
// have been created by muster.
func (s *Sim) Set(host, name string, state hypervisor.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.host(host)
	if h.domains[name] == nil {
		bare := hypervisor.Domain{Name: name, UUID: hypervisor.UUID(name), Mark: hypervisor.MusterMark}
		h.domains[name] = &domain{Domain: bare, placeholder: true}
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

// RemovePlaceholder removes a VM if Set created it. Such a VM has no hardware, so it would not match any plan.
func (s *Sim) RemovePlaceholder(host, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.host(host); h.domains[name] != nil && h.domains[name].placeholder {
		h.change(h.domains[name], hypervisor.Stopped, "")
		h.change(h.domains[name], hypervisor.Undefined, "")
		delete(h.domains, name)
	}
}

// consumeFault reports whether a fault should occur now, and counts the occurrence.
func (s *Sim) consumeFault(fault Fault, name string) bool {
	left := s.faults[faultKey{fault, name}]
	if left > 0 {
		s.faults[faultKey{fault, name}]--
	}
	return left != 0
}
