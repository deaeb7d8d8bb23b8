package api

import "time"

// Event is a CloudEvent in structured JSON. Its Type is "muster.<noun>.<what>" and its Subject is the target's name.
// Data is a Fact, an Outcome or a Refusal.
type Event[Data any] struct {
	SpecVersion string    `json:"specversion"`
	ID          string    `json:"id"`
	Source      string    `json:"source"`
	Type        string    `json:"type"`
	Subject     string    `json:"subject"`
	Time        time.Time `json:"time"`
	Data        Data      `json:"data"`
}

// NewEvent returns the event that a service publishes on EventSubject(noun, what, name). The caller sets its Time.
func NewEvent[Data any](id, service, noun, what, name string, data Data) Event[Data] {
	return Event[Data]{
		SpecVersion: "1.0", ID: id, Source: "/muster/" + service, Type: "muster." + noun + "." + what, Subject: name, Data: data,
	}
}

// Nouns are the <noun> in muster.event.<noun>.<what>.<name>. Each noun belongs to one service. The coordinator accepts
// an action's outcome only under the noun of the service that serves the action.
const (
	NounMachine = "machine" // maas-watcher
	NounVM      = "vm"      // kvm-provisioner
	NounMinion  = "minion"  // salt-bridge
	NounObject  = "object"  // kube-watcher
	NounPort    = "port"    // port-prober
	NounCommand = "command" // the coordinator
	NounCustom  = "custom"  // anyone; see Signal
)

// The <what> in muster.event.<noun>.<what>.<name>. Each comment gives the noun, and then the type of the event's data.
const (
	WhatStatus       = "status"       // machine: a Fact with the MAAS status; object: a Fact
	WhatUp           = "up"           // vm: a Fact
	WhatDown         = "down"         // vm: a Fact
	WhatRegistered   = "registered"   // minion: a Fact
	WhatReachable    = "reachable"    // minion: a Fact
	WhatUnregistered = "unregistered" // minion: a Fact
	WhatUnreachable  = "unreachable"  // minion: a Fact
	WhatContact      = "contact"      // machine, vm, minion: a Contact
	WhatMinion       = "minion"       // vm: a Fact with only Minion
	WhatResult       = "result"       // any worker's noun: the Outcome of a try
	WhatProgress     = "progress"     // any worker's noun: an Outcome that says what a running try is waiting for
	WhatRemember     = "remember"     // any worker's noun: an Outcome with Notes for the coordinator to store
	WhatRefused      = "refused"      // command: a Refusal
)

// Fact is a state that a worker saw at its backend. Workers publish facts whether or not a run is under way.
type Fact struct {
	State    string `json:"state"`
	Previous string `json:"previous,omitempty"`
	Message  string `json:"message,omitempty"` // the backend's explanation of the state
	Address  string `json:"address,omitempty"`
	Parent   string `json:"parent,omitempty"` // a VM's hypervisor
	// SameAs is the backend's name for the host. It is set if the event is published under a different name, from a plan.
	SameAs string `json:"same_as,omitempty"`
	// Minion is the minion id that vm.present gave a VM.
	Minion string `json:"minion,omitempty"`
}

// Outcome is a worker's report on one try: one attempt at a stage's action on one target.
type Outcome struct {
	Run   string `json:"run"`
	Stage string `json:"stage"`
	Try   int    `json:"try"`
	// Task is the try's unique id. It tells this try from a try of an earlier run that had the same run id.
	Task string `json:"task"`
	Result
	// Notes are values that the worker needs after a crash, such as the id of an object that it is about to delete.
	Notes map[string]string `json:"notes,omitempty"`
	// Deadline, in a progress event, asks the coordinator to extend the try's deadline, because the worker has delayed the
	// try.
	Deadline time.Time `json:"deadline,omitzero"`
	// Expired, in a result, says that the try failed only because its deadline passed. If the coordinator has extended that
	// deadline meanwhile, the try continues.
	Expired bool `json:"expired,omitempty"`
}

// Refusal says why a published command was not carried out.
type Refusal struct {
	Command  string `json:"command"`  // the command's subject
	Sequence uint64 `json:"sequence"` // the command's sequence in StreamCommands, as `nats pub -J` prints it
	Error    *Error `json:"error"`
}

// Signal is the body of muster.event.custom.<event>.<name>, which ends an event.wait. An empty body means success.
type Signal struct {
	OK      *bool  `json:"ok,omitempty"`
	Message string `json:"message,omitempty"`
	Run     string `json:"run,omitempty"`   // if set, the signal applies only to this run
	Stage   string `json:"stage,omitempty"` // if set, the signal applies only to this stage
	// Outputs become the outputs of the event.wait. They may take MaxOutputs bytes.
	Outputs map[string]any `json:"outputs,omitempty"`
}
