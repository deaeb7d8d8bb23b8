package worker

import (
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/pkg/api"
)

// Task is one try of one target's work in a stage. It belongs to the goroutine that calls the action's Func.
type Task struct {
	// ID is unique to this try, and the same after a restart: a backend's idempotency key can be derived from it.
	ID     string
	Run    string
	Stage  string
	Action string
	// Try counts from 1.
	Try int
	// Retry tells that this work has failed before, so that a remedy is in order.
	Retry bool
	// Check tells that nothing may be written. Change sees to that.
	Check bool
	// Opened is when the coordinator opened the try, by its clock, and Started when it opened the work's first.
	// `muster retry` starts the work anew. Compare them with no other clock: Since tells how long ago they were.
	Started, Opened time.Time
	// Inherited tells that the try was open before this worker took the tasks up, so another may have worked on it.
	Inherited bool

	Target string
	// Address is the plan's, else the last that an action learnt. It may be empty.
	Address       string
	Parent        string
	ParentAddress string
	// Inputs holds the outputs that Spec.Inputs names, each from the target's latest result that had it.
	Inputs map[string]any

	// Log carries the run, stage and target, and scrubs secrets.
	Log zerolog.Logger

	try      *try
	last     bool
	pause    time.Duration
	mayBegin func() bool
	memory   any
	result   api.Result
	scrub    scrubber
}

// Now returns the time by the coordinator's clock. A time that is stored in a note, for other workers, comes from here.
func (t *Task) Now() time.Time { return t.try.deadline.now().UTC() }

// Since returns how long ago the coordinator's clock showed a time, such as Opened.
func (t *Task) Since(then time.Time) time.Duration { return t.Now().Sub(then) }

// Last tells that the time is up and that this look decides. It must ask the backend itself, not a cache.
func (t *Task) Last() bool { return t.last }

// LookAgainIn replaces the action's interval for the rest of this try.
func (t *Task) LookAgainIn(pause time.Duration) { t.pause = pause }

// Change runs write and records the change under key. Every write to a backend goes through it or through Begin.
// If it returns an error, the Func returns that error: under --check it ends the try, with the change reported as one
// that would be made.
func (t *Task) Change(key string, value any, write func() error) error {
	if t.Check {
		t.Record(key, value)
		return errWouldChange
	}
	if err := t.Begin(write); err != nil {
		return err
	}
	t.Record(key, value)
	return nil
}

// Begin runs start unless nothing new may begin: the time is up, the run is stopping, or this worker's lease has run
// out. It is for work whose changes are only known afterwards, and it takes no notice of Check.
func (t *Task) Begin(start func() error) error {
	if t.last || !t.mayBegin() {
		return errTooLate
	}
	if t.try.late && !t.try.begun {
		t.try.askForWholeTimeout()
	}
	t.try.begun = true
	err := start()
	t.try.writeFailed = t.try.writeFailed || err != nil
	return err
}

// Record notes a change for the report. The value must marshal to JSON.
func (t *Task) Record(key string, value any) {
	if t.result.Changes == nil {
		t.result.Changes = map[string]any{}
	}
	t.result.Changed, t.result.Changes[key] = true, value
}

// Say sets the message of a success, such as "Deployed with jammy".
func (t *Task) Say(format string, args ...any) { t.result.Message = fmt.Sprintf(format, args...) }

// Output reports a value that the action found. The value must marshal to JSON. All outputs together may take
// api.MaxOutputs bytes, or else the try fails.
func (t *Task) Output(key string, value any) {
	if t.result.Outputs == nil {
		t.result.Outputs = map[string]any{}
	}
	t.result.Outputs[key] = value
}

// Learn reports the target's address, as the output "address". Later stages use it if the plan gives no address.
func (t *Task) Learn(address string) {
	t.result.Address = word(address)
	if t.result.Address == "" {
		delete(t.result.Outputs, "address")
		return
	}
	t.Output("address", address)
}

// Conceal has a text, or each text in a decoded JSON value, scrubbed from whatever the try reports or logs.
// The worker goes on scrubbing it after the try, unless it is very short.
func (t *Task) Conceal(value any) {
	t.scrub.try.add(value)
	t.scrub.w.lookedUp.add(value)
}

// Memory returns a value that lasts from one look of a try to the next. It starts as zero, also when another worker
// takes the try over, so the action must be right without it.
func Memory[T any](t *Task) *T {
	m, ok := t.memory.(*T)
	if !ok {
		m = new(T)
		t.memory = m
	}
	return m
}

// answer is what a Func says when it has neither succeeded nor failed to ask.
type answer struct {
	status   api.Status
	reason   string
	message  string
	underWay bool
}

func (a *answer) Error() string { return a.message }

var (
	errWouldChange = errors.New("would change")
	errTooLate     = Waiting("not begun")
)

// Waiting answers that the target is not there yet. The message, such as "still Commissioning", is shown as progress,
// and with " after 15m" appended if the time runs out. A run that stops abandons the try.
func Waiting(format string, args ...any) error {
	return &answer{status: api.Running, message: fmt.Sprintf(format, args...)}
}

// Working is Waiting for a change that is under way at the backend. A run that stops waits for its outcome,
// and so does --check.
func Working(format string, args ...any) error {
	return &answer{status: api.Running, message: fmt.Sprintf(format, args...), underWay: true}
}

// Fail answers that the try has failed, for a reason such as "state_failed". The coordinator decides on a retry.
func Fail(reason, format string, args ...any) error {
	return &answer{status: api.Failed, reason: reason, message: fmt.Sprintf(format, args...)}
}

// Ignore answers that the target is left out of this stage's counts.
// With api.ReasonAlreadyDeployed, it and its children are left alone for the rest of the run.
func Ignore(reason, format string, args ...any) error {
	return &answer{status: api.Ignored, reason: reason, message: fmt.Sprintf(format, args...)}
}
