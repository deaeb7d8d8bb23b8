// Package task is the private protocol from the coordinator to the workers.
//
// Each stage and target has one subject in the run log, and the last message on it says whether a try is open.
// Nothing is acknowledged or resent: a worker that starts reads the last message of each subject and carries on.
package task

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Version is the format of Message.
const Version = 2

// DefaultBackend serves the stages that have no `via`.
const DefaultBackend = "default"

// Message opens a try, asks for it to be wound up, or closes it. One that closes has only V and Closed.
type Message struct {
	V      int  `json:"v"`
	Closed bool `json:"closed,omitempty"`
	// Stop means that the run is stopping: begin nothing, and report when what is under way has ended.
	Stop bool `json:"stop,omitempty"`
	// Resent asks the worker to repeat what it has reported, or to go on if it has given up before this Deadline.
	Resent bool `json:"resent,omitempty"`

	// ID is unique to this try, across runs and stores, and the same in each message about it.
	ID     string `json:"id,omitempty"`
	Run    string `json:"run,omitempty"`
	Stage  string `json:"stage,omitempty"`
	Action string `json:"action,omitempty"`
	Try    int    `json:"try,omitempty"`
	// Retry means that this work has failed before, in this run or in the one that it retries.
	Retry bool `json:"retry,omitempty"`
	Check bool `json:"check,omitempty"`

	Target        string `json:"target,omitempty"`
	Address       string `json:"address,omitempty"`
	Parent        string `json:"parent,omitempty"`
	ParentAddress string `json:"parent_address,omitempty"`
	// Inputs holds the latest value of each output that the action asks for.
	Inputs map[string]any `json:"inputs,omitempty"`

	// Notes are what workers have asked to remember about this work, in this try or an earlier one.
	Notes Notes `json:"notes,omitempty"`

	// With holds the stage's parameters and then the target's own: each an object, or the name of a blob with one.
	With []json.RawMessage `json:"with,omitempty"`

	// Files is the run under whose id the files that the parameters name were uploaded.
	Files string `json:"files,omitempty"`

	// Sent is when the coordinator wrote this message. All times here are by its clock. Format 1 has no Sent.
	Sent time.Time `json:"sent,omitzero"`
	// Started is when the work's first try began.
	Started time.Time `json:"started,omitzero"`
	// Opened is when the try began and Deadline when it must end. Limit is the timeout that the deadline comes from.
	Opened   time.Time     `json:"opened,omitzero"`
	Deadline time.Time     `json:"deadline,omitzero"`
	Limit    time.Duration `json:"limit,omitempty"`
}

// Decode reads a stored message of this format or an older one. It returns an error for a newer format.
func Decode(data []byte) (Message, error) {
	var m Message
	if err := json.Unmarshal(data, &m); err != nil {
		return Message{}, err
	}
	switch {
	case m.V > Version:
		return Message{}, fmt.Errorf("the task has format %d, but this worker reads only formats up to %d", m.V, Version)
	case m.V == 1:
		return decodeFormat1(data)
	}
	return m, nil
}

// ID returns the id of the nth try that a run opens. The run's UID tells it from any other run, also of the same name.
func ID(runUID string, n int) string { return runUID + "-" + strconv.Itoa(n) }

// RunUID returns the UID that the message's ID was made from.
func (m Message) RunUID() string { return m.ID[:max(strings.LastIndex(m.ID, "-"), 0)] }

// Subject returns the subject of one target's work in a stage. Any part may be a wildcard.
func Subject(service, backend, run, stage, target string) string {
	return strings.Join([]string{"muster.task", service, backend, run, stage, target}, ".")
}

// SourceTimeout is how long the coordinator waits for a source's answer.
const SourceTimeout = 2 * time.Minute

// SourceSubject returns the subject on which a worker answers for a source of targets. The request is the source's
// query. The answer is a list of api.Found, or the name of a blob with one.
func SourceSubject(service, backend, source string) string {
	return strings.Join([]string{"muster.source", service, backend, source}, ".")
}

// Worker names the holder of a backend, in leases and in messages.
func Worker(service, backend string) string {
	if backend == DefaultBackend {
		return service
	}
	return service + "/" + backend
}

// Span prints a duration as a plan would have it: 15m, not 15m0s.
func Span(d time.Duration) string {
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}
