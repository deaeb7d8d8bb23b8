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

// NewEvent returns the event that a service publishes on EventSubject(noun, what, name), without its Time.
func NewEvent[Data any](id, service, noun, what, name string, data Data) Event[Data] {
	return Event[Data]{
		SpecVersion: "1.0", ID: id, Source: "/muster/" + service, Type: "muster." + noun + "." + what, Subject: name, Data: data,
	}
}

// Nouns. Each belongs to one service, and the coordinator takes an action's outcome from no other noun.
const (
	NounMachine = "machine" // maas-watcher
	NounVM      = "vm"      // kvm-provisioner
	NounMinion  = "minion"  // salt-bridge
	NounObject  = "object"  // kube-watcher
	NounPort    = "port"    // port-prober
	NounCommand = "command" // the coordinator
	NounCustom  = "custom"  // anyone; see Signal
)

// What an event says about its noun.
const (
	WhatStatus       = "status"       // machine: a Fact with the MAAS status; object: a Fact
	WhatUp           = "up"           // vm: a Fact
	WhatDown         = "down"         // vm: a Fact
	WhatRegistered   = "registered"   // minion: a Fact
	WhatReachable    = "reachable"    // minion: a Fact
	WhatUnregistered = "unregistered" // minion: a Fact
	WhatUnreachable  = "unreachable"  // minion: a Fact
	WhatResult       = "result"       // any worker's noun: the Outcome of a try
	WhatProgress     = "progress"     // any worker's noun: an Outcome that is still Running, and says why
	WhatRemember     = "remember"     // any worker's noun: an Outcome with Notes for the coordinator to store
	WhatRefused      = "refused"      // command: a Refusal
)

// Fact is something a worker saw, whether or not a run asked.
type Fact struct {
	State    string `json:"state"`
	Previous string `json:"previous,omitempty"`
	Message  string `json:"message,omitempty"` // the backend's own reason
	Address  string `json:"address,omitempty"`
	Parent   string `json:"parent,omitempty"` // a VM's hypervisor
	// SameAs is the backend's own name for the host, if the event is published under another that a plan gave it.
	SameAs string `json:"same_as,omitempty"`
}

// Outcome answers one try of one target's work in a stage.
type Outcome struct {
	Run   string `json:"run"`
	Stage string `json:"stage"`
	Try   int    `json:"try"`
	// Task tells this try from one of an earlier run that had the same id.
	Task string `json:"task"`
	Result
	// Notes are what the worker must still know after a crash, such as which object it is about to delete.
	Notes map[string]string `json:"notes,omitempty"`
	// Deadline, in a progress event, asks for the try's deadline to be moved, since the worker has held the try up.
	Deadline time.Time `json:"deadline,omitzero"`
	// Expired, in a result, says that the try has failed only because its deadline has passed. If that deadline has been
	// moved meanwhile, the try goes on.
	Expired bool `json:"expired,omitempty"`
}

// Refusal says why a published command was not carried out.
type Refusal struct {
	Command  string `json:"command"`  // its subject
	Sequence uint64 `json:"sequence"` // its place in StreamCommands, which `nats pub -J` prints
	Error    *Error `json:"error"`
}

// Signal is the body of muster.event.custom.<event>.<name>, which ends an event.wait. An empty body says yes.
type Signal struct {
	OK      *bool  `json:"ok,omitempty"`
	Message string `json:"message,omitempty"`
	Run     string `json:"run,omitempty"`   // if set, other runs take no notice
	Stage   string `json:"stage,omitempty"` // if set, other stages take no notice
}
