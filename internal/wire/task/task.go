// Package task is the private protocol from the coordinator to the workers.
//
// For each pair of a stage and a target, the last Message in the log says whether a try is open, that is, whether a worker
// should be attempting the stage's action on that target. Workers acknowledge nothing: a worker that starts reads its
// messages from the beginning, and continues the open tries.
//
// NATS spends much more on a stored message than on its bytes. So the messages that a commit has for one worker are stored
// together, as a Bundle.
//
// Tasks only repeat what a run's records say, so the tasks of a finished run are soon purged.
package task

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// DefaultBackend is the name of the backend that a stage uses if the plan does not select another with `via`.
const DefaultBackend = "default"

// Message opens, updates or closes a try. A message that closes a try has only Closed and the fields of its Key.
type Message struct {
	Closed bool `json:"closed,omitempty"`
	// Format1 means that a coordinator of format 1 wrote the message.
	Format1 bool `json:"-"`
	// Stop means that the run is stopping. The worker must begin no new change, and report once any change that is under
	// way has ended.
	Stop bool `json:"stop,omitempty"`
	// Abort comes with Stop after `cancel --now`. The worker should also end a change that is under way, if it can.
	Abort bool `json:"abort,omitempty"`
	// Resent asks the worker to send its reports about this try again. If the worker has already reported a timeout, but
	// Deadline has not passed, the worker must resume the try.
	Resent bool `json:"resent,omitempty"`

	// ID is unique to this try, even across runs and stores. Every message about the try has the same ID.
	ID     string `json:"id,omitempty"`
	Run    string `json:"run,omitempty"`
	Stage  string `json:"stage,omitempty"`
	Action string `json:"action,omitempty"`
	Try    int    `json:"try,omitempty"`
	// Retry means that the target has failed this stage before, either in this run or in an earlier run that `muster retry`
	// continues.
	Retry bool `json:"retry,omitempty"`
	Check bool `json:"check,omitempty"`
	// Unapplied is set only in a check. It lists what a real run would have changed before this try, the latest first.
	Unapplied []Unapplied `json:"unapplied,omitempty"`
	// ReadOnly means that the stage has not locked its target, so the action must not write.
	ReadOnly bool `json:"read_only,omitempty"`
	// Together is set if the stage's targets start at once.
	Together Cohort `json:"together,omitzero"`
	// NoLog means that the worker must keep no output text of this try.
	NoLog bool `json:"no_log,omitempty"`

	Target        string    `json:"target,omitempty"`
	Address       string    `json:"address,omitempty"`
	Parent        string    `json:"parent,omitempty"`
	ParentAddress string    `json:"parent_address,omitempty"`
	Login         api.Login `json:"login,omitzero"`
	// Inputs holds the target's outputs from earlier stages, but only those that the action's Spec.Inputs lists. If several
	// stages gave the same output, the latest value is used.
	Inputs map[string]any `json:"inputs,omitempty"`

	// Notes are what workers have stored with Task.Remember for this stage and target, in this try or an earlier try.
	Notes Notes `json:"notes,omitempty"`

	// With holds the stage's parameters and then the target's own. Each is a JSON object, or a blob.Ref to an object.
	With []json.RawMessage `json:"with,omitempty"`

	// Values holds the value of each ${{ }} in With, by path; see plan.Fill.
	Values map[string]any `json:"values,omitempty"`

	// Files is the id of the run under which the plan's files were uploaded.
	Files string `json:"files,omitempty"`

	// Sent is when the coordinator wrote this message. All times in a Message are by the coordinator's clock. Format 1 has
	// no Sent.
	Sent time.Time `json:"sent,omitzero"`
	// Follows is when the target last finished an earlier stage.
	Follows time.Time `json:"follows,omitzero"`
	// Started is when the target's first try in this stage began.
	Started time.Time `json:"started,omitzero"`
	// Opened is when this try began, and Deadline is when it must end. Limit is the timeout from which Deadline was
	// computed.
	Opened   time.Time     `json:"opened,omitzero"`
	Deadline time.Time     `json:"deadline,omitzero"`
	Limit    time.Duration `json:"limit,omitempty"`
}

// Cohort identifies the tries that a stage has opened together. worker.Cohort explains the fields.
type Cohort struct {
	ID   string `json:"id"`
	Size int    `json:"size"`
}

// MaxUnapplied limits the length of Message.Unapplied.
const MaxUnapplied = 16

// Unapplied is an earlier stage that a check has not carried out. worker.Unapplied explains the fields.
type Unapplied struct {
	Stage  string `json:"stage"`
	Action string `json:"action"`
	Target string `json:"target,omitempty"`
	Waits  bool   `json:"waits,omitempty"`
}

// Key names one target's work in one stage of a run.
type Key struct{ Run, Stage, Target string }

// Key returns the work that the message is about.
func (m Message) Key() Key { return Key{m.Run, m.Stage, m.Target} }

// Closing returns the message that closes the work's try.
func (k Key) Closing() Message {
	return Message{Closed: true, Run: k.Run, Stage: k.Stage, Target: k.Target}
}

// ID returns the id of the nth try that a run opens. It uses the run's UID, which is unique, because the run's ordinary
// id can be reused after a purge.
func ID(runUID string, n int) string { return runUID + "-" + strconv.Itoa(n) }

// RunUID returns the UID that the message's ID was made from.
func (m Message) RunUID() string { return m.ID[:max(strings.LastIndex(m.ID, "-"), 0)] }

// SourceTimeout is how long the coordinator waits for a worker to list the targets of a source.
const SourceTimeout = 2 * time.Minute

// SourceSubject returns the subject on which a worker lists the targets of a source. The request is the source's query.
// The answer is a list of api.Found, or a blob.Ref to that list.
func SourceSubject(service, backend, source string) string {
	return strings.Join([]string{"muster.source", service, backend, source}, ".")
}

// Worker returns a worker's name in leases and in messages: "maas-watcher", or "maas-watcher/east" for a named backend.
func Worker(service, backend string) string {
	if backend == DefaultBackend {
		return service
	}
	return service + "/" + backend
}

// Span formats a duration as it is written in a plan: 15m, not 15m0s.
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
