package api

import "time"

// The states of a machine, a VM and a minion that its backend no longer has.
const (
	StateAbsent       = "Absent"
	StateGone         = "gone"
	StateUnregistered = WhatUnregistered
)

// Contact says whether a worker can ask its backend. A worker publishes one only when that changes. The name in the
// subject is the worker's backend, followed by the hypervisor if there is one.
type Contact struct {
	// Starting is true if the worker has just become active. It then publishes every host's state again.
	Starting bool `json:"starting,omitempty"`
	// Hypervisor is set if the event is about one hypervisor only.
	Hypervisor string `json:"hypervisor,omitempty"`
	// Problem says why the backend cannot be asked. If it is empty, the worker's facts are up to date.
	Problem string `json:"problem,omitempty"`
}

// Backend says whether the states from one MAAS, libvirt or Salt worker are current.
type Backend struct {
	Noun   string `json:"noun"`
	Worker string `json:"worker"` // such as "maas-watcher" or "maas-watcher/east"
	// Hypervisor is set if only this hypervisor cannot be asked.
	Hypervisor string `json:"hypervisor,omitempty"`
	// Problem says why the backend cannot be asked. It is empty if the backend can be asked.
	Problem string `json:"problem,omitempty"`
	// Since is when the problem began. If the worker is not running, it is when the worker was last heard from.
	Since time.Time `json:"since,omitzero"`
}
