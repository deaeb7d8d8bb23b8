package worker

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/pkg/api"
)

// Task describes one try: one attempt at a stage's action on one target. Each call of the [Func] during the try gets the
// same Task, and uses it to make changes and to build the result. A Task is not safe for concurrent use.
type Task struct {
	// ID is unique to this try, and stays the same if the worker restarts. Use it to derive a backend's idempotency key.
	ID string
	// Run is the run's id. Stage and Action are the names that the plan uses.
	Run, Stage, Action string
	// Try is the number of this attempt, counted from 1.
	Try int
	// Retry is true if the target has failed this stage before. The action may then repair the target, as by a reboot.
	Retry bool
	// Check is true in a dry run (--check), in which nothing may be written. [Task.Change] takes care of that.
	Check bool
	// Opened is when this try began, and Started is when the target's first try in this stage began. `muster retry` resets
	// Started. Both times are by the coordinator's clock, so compare them only through [Task.Now] or [Task.Since].
	Started, Opened time.Time
	// Follows is when the target last finished an earlier stage, or zero. It changes if a retry redoes such a stage, or
	// comes after a rollback. So store it in a note that must not outlast those, such as a note that a reboot was sent.
	Follows time.Time
	// Inherited is true if the try was already open when this copy of the worker began to read its tasks. Another copy may
	// have done part of the work.
	Inherited bool
	// Together is set in a stage whose targets start at once; see [action.Spec.TogetherIf]. Otherwise it is zero.
	Together Cohort

	// Target is the target's name, such as "cmp01.dc1.example".
	Target string
	// Address is the target's address in the plan, or else the last address that an action passed to Learn. It may be empty.
	Address string
	// Parent names the target that this target runs on, such as a VM's hypervisor. ParentAddress is the parent's Address.
	// Both may be empty.
	Parent, ParentAddress string
	// Login is the SSH user and port from the target's source, such as an inventory.
	Login api.Login
	// Inputs holds what earlier stages passed to [Task.Output] for this target. It has only the keys that the action lists
	// in [action.Spec.Inputs], each with its latest value. A key that no stage has reported is missing.
	// An input may take 512 bytes. It travels as JSON, so a number arrives as a float64.
	Inputs map[string]any

	// Log adds the run, stage and target to each entry, and masks secrets.
	Log zerolog.Logger

	try      *try
	last     bool
	interval time.Duration // from LookAgainIn, or 0
	mayBegin func() bool
	memory   any
	result   api.Result
	scrub    scrubber
	text     atomic.Pointer[textWriter] // nil until Text is called
}

// Cohort identifies tries that were opened together, and have the same parameters. They reach the worker one by one.
type Cohort struct {
	// ID is the same for all of the tries.
	ID string
	// Size is the number of tries.
	Size int
}

// Now returns the time by the coordinator's clock. Use it for any time that you store with [Task.Remember], because the
// worker that reads the note may be on a machine whose clock differs.
func (t *Task) Now() time.Time { return t.try.deadline.now().UTC() }

// Since returns the time that has passed since a time by the coordinator's clock, such as Opened.
func (t *Task) Since(then time.Time) time.Duration { return t.Now().Sub(then) }

// Last tells whether the deadline has passed, in which case this is the final call of the [Func] and decides the try.
// This call must ask the backend directly, not a cache. It has 30 seconds, and cannot begin a change.
func (t *Task) Last() bool { return t.last }

// TimeLeft returns how much of the try's timeout is left.
func (t *Task) TimeLeft() time.Duration { return t.try.deadline.timeLeft() }

// Aborted tells whether the run was stopped with `muster cancel --now`. An action that can end a change that is under way
// should then do so, and return [Waiting] with a message that says what it has ended.
func (t *Task) Aborted() bool { return t.try.aborted.Load() }

// LookAgainIn sets the interval between calls of the [Func] for the rest of this try, in place of the interval given to
// [Handle].
func (t *Task) LookAgainIn(interval time.Duration) { t.interval = interval }

// Change calls write to make one change to the backend. If write succeeds, Change adds key and value to the result's
// changes. Make every write through Change or [Task.Begin].
//
// If Change returns an error, the Func must return that error. The error either comes from write, or says why write was
// not called (see [Task.Begin]). Under --check, Change never calls write, and its error ends the try as a success that
// reports what would change.
func (t *Task) Change(key string, value any, write func() error) error {
	if t.try.handler.effect == action.Waits {
		return errNoEffect
	}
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

// Begin calls start and returns its error. It returns an error without calling start if the deadline has passed, the run
// is stopping, or this worker has lost its lease. The Func must return any error from Begin.
//
// Use Begin in place of [Task.Change] if the changes are known only afterwards, and report them with [Task.Record].
// Begin ignores --check, so test [Task.Check] yourself.
func (t *Task) Begin(start func() error) error {
	if t.try.handler.effect == action.Waits {
		return errNoEffect
	}
	if t.last || !t.mayBegin() {
		return errNotBegun
	}
	if t.try.takenOverLate && !t.try.writeSent {
		t.try.requestFullTimeout()
	}
	t.try.writeSent = true
	err := start()
	t.try.writeFailed = t.try.writeFailed || err != nil
	return err
}

// Record adds a change to the result, and marks the result as changed. The value must marshal to JSON. If all changes
// together take more than 8 KiB, the result gives only their number.
func (t *Task) Record(key string, value any) {
	if t.result.Changes == nil {
		t.result.Changes = map[string]any{}
	}
	t.result.Changed, t.result.Changes[key] = true, value
}

// Say sets the message that the result has if the try succeeds, such as "Deployed with jammy".
func (t *Task) Say(format string, args ...any) { t.result.Message = fmt.Sprintf(format, args...) }

// Output adds a value that the action found to the result, such as a serial number. An action in a later stage can read
// the value from [Task.Inputs]. Secrets in outputs are masked.
//
// The value must marshal to JSON, and all outputs together may take at most [api.MaxOutputs] bytes. Otherwise the
// outputs are dropped, and a try that would have succeeded fails with [api.ReasonWorkerFault].
func (t *Task) Output(key string, value any) {
	if t.result.Outputs == nil {
		t.result.Outputs = map[string]any{}
	}
	t.result.Outputs[key] = value
}

// Learn reports the target's address, which also becomes the output "address". Later stages get it as [Task.Address],
// unless the plan gives the target an address.
func (t *Task) Learn(address string) {
	t.result.Address = dropIfTooLong(address)
	if t.result.Address == "" {
		delete(t.result.Outputs, "address")
		return
	}
	t.Output("address", address)
}

// Conceal masks a secret in everything that this try reports or logs. Call it for a secret that the action creates or
// reads from the backend; those in the parameters are masked already. value may have any type that [Worker.Conceal]
// accepts. A secret of 6 bytes or more stays masked after the try has ended.
func (t *Task) Conceal(value any) {
	t.scrub.try.add(value)
	t.scrub.w.recentSecrets.add(value)
}

// Masked returns a text with the secrets masked. Results and logs are masked already, so it is needed only for a text that
// the action stores elsewhere.
func (t *Task) Masked(text string) string { return t.scrub.text(text) }

// Memory returns a pointer to a T that keeps its value between the calls of a [Func] in one try. A try has only one such
// value, so always use the same T.
//
// The value starts as zero, and is zero again after the worker restarts or a standby takes over. So the action must be
// correct even if the value is lost. For state that must survive, use [Task.Remember].
func Memory[T any](t *Task) *T {
	m, ok := t.memory.(*T)
	if !ok {
		m = new(T)
		t.memory = m
	}
	return m
}

// statusError is the error behind Waiting, Working, Fail and Ignore. Unlike other errors, it describes the target.
type statusError struct {
	status   api.Status
	reason   string
	message  string
	underWay bool // set by Working
	queued   bool // set by Queued
}

func (e *statusError) Error() string { return e.message }

var (
	// errWouldChange is what Change returns under --check.
	errWouldChange = errors.New("would change")
	// errNotBegun is what Begin and Remember return if the try may not start a write.
	errNotBegun = Waiting("not begun")
)

// Waiting returns the error with which a [Func] says that the target is not ready yet. The message, such as "still
// Commissioning", is shown as progress. If the try times out, the message becomes its result: "still Commissioning after
// 15m". If the run stops, a waiting try is skipped.
func Waiting(format string, args ...any) error {
	return &statusError{status: api.Running, message: fmt.Sprintf(format, args...)}
}

// Working is like [Waiting], but says that a change is under way at the backend. If the run is stopped, it waits for this
// try to end instead of skipping it. A dry run (--check) also waits, whereas Waiting would end its try with "would wait".
func Working(format string, args ...any) error {
	return &statusError{status: api.Running, message: fmt.Sprintf(format, args...), underWay: true}
}

// Queued is like [Waiting], but says that the target is waiting for its turn in this worker, such as for a free process.
// That is not the target's fault, so its timeout is paused until the next call of the [Func]. A dry run (--check) waits
// too.
func Queued(format string, args ...any) error {
	return &statusError{status: api.Running, message: fmt.Sprintf(format, args...), queued: true}
}

// Fail returns the error with which a [Func] fails the try. The reason is a stable code for programs, such as
// "state_failed", and the message is for people. The coordinator decides whether another try follows.
func Fail(reason, format string, args ...any) error {
	return &statusError{status: api.Failed, reason: reason, message: fmt.Sprintf(format, args...)}
}

// Ignore returns the error with which a [Func] ends the try as neither a success nor a failure. The target is left out
// of this stage's counts. If the reason is [api.ReasonAlreadyDeployed], the rest of the run also leaves the target and
// its children alone.
func Ignore(reason, format string, args ...any) error {
	return &statusError{status: api.Ignored, reason: reason, message: fmt.Sprintf(format, args...)}
}

// errNoEffect is the error for a write by an action that is declared as read-only. The write is refused because such an
// action does not lock its target against other runs.
var errNoEffect = Fail(api.ReasonWorkerFault, "the action tried to write, but its Spec lacks Effect: action.Changes")
