package worker

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
)

// If a VM never answers, the try that fails belongs to a worker such as port-prober, but the console belongs to the
// worker that manages VMs. So the first worker asks the second to store the console, and reports the failure afterwards.
// By the time the failure can end the run or start a rollback that removes the VM, the console is in the store.

// consoleTimeout is the longest time for which a failed result waits for the console of its VM.
const consoleTimeout = 5 * time.Second

// ServeConsoles registers the function that reads a VM's console. It is only for the worker whose noun is [api.NounVM].
//
// read is called when another worker's wait for a VM is about to fail, and the plan has a stage of this worker for that
// VM. It gets a Task that describes the failed try. It returns the console, or "" if there is none, and must change
// nothing.
func (w *Worker) ServeConsoles(read func(context.Context, *Task) (string, error)) {
	handle := func(ctx context.Context, request task.ConsoleRequest) (any, error) {
		stored, err := w.storeConsole(ctx, request, read)
		return task.ConsoleAnswer{Stored: stored}, err
	}
	w.Answer(task.ConsoleSubject(w.cfg.Backend), bus.JSON(handle))
}

// SaveConsole adds the console of the target's VM to the try's output text, and returns true if it has done so. An action
// may quote the console in a message only then.
//
// The console is not saved if this stage, or any VM stage of the target, has no_log. Nor is it saved if a secret of those
// VM stages cannot be looked up for masking; SaveConsole then logs a warning.
func (t *Task) SaveConsole(ctx context.Context, console string) (saved bool) {
	if console == "" || t.NoLog() {
		return false
	}
	vm, err := t.try.findVM(ctx)
	if vm.noLog {
		return false
	}
	if err == nil {
		err = t.try.concealAll(ctx, vm.secrets)
	}
	if err != nil {
		t.Log.Warn().Err(err).Msg("cannot look up the VM's secrets to mask them, so its console is not saved")
		return false
	}
	_, _ = io.WriteString(t.Text(), console) // the writer never fails
	return true
}

// concealAll looks secrets up, which makes this process mask them. A guest may print the secrets that it was given, and
// another process may have created the VM.
func (t *try) concealAll(ctx context.Context, secrets []action.Reference) error {
	for _, ref := range secrets {
		if _, err := t.lookUp(ctx, ref, false); err != nil {
			return err
		}
	}
	return nil
}

// requestConsole has the console of the try's VM stored, if the result is that of a failed wait. It returns true if the
// console is in the store.
func (t *try) requestConsole(result api.Result) (stored bool) {
	waited := result.Reason == api.ReasonTimeout || (t.handler.effect == action.Waits && result.Reason != api.ReasonInvalid)
	m := t.msg
	if result.Status != api.Failed || !waited || m.Parent == "" || m.NoLog || m.Check || t.w.service.Noun == api.NounVM {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), consoleTimeout)
	defer cancel()
	vm, err := t.findVM(ctx)
	if err == nil && vm.backend != "" && !vm.noLog {
		var answer *task.ConsoleAnswer
		request := task.ConsoleRequest{Sequence: t.sequence, ID: m.ID}
		answer, err = bus.Request[task.ConsoleAnswer](ctx, t.w.cfg.Conn, task.ConsoleSubject(vm.backend), request)
		stored = err == nil && answer.Stored
	}
	if err != nil {
		t.task.Log.Warn().Err(err).Msg("cannot save the VM's console")
	}
	return stored
}

// plannedVM is what a plan says about a target's VM.
type plannedVM struct {
	backend string             // the backend that manages the VM
	noLog   bool               // one of the target's VM stages has no_log
	secrets []action.Reference // those in the target's parameters for its VM stages
}

// findVM looks the try's target up in the run's plan. It returns the zero value if the plan has no VM stage for the target.
func (t *try) findVM(ctx context.Context) (plannedVM, error) {
	vms, err := FromPlan(ctx, t.task, plannedVMs)
	return vms[t.msg.Target], err
}

// plannedVMs returns the targets that a plan has a VM stage for, by name.
func plannedVMs(p *plan.Plan) map[string]plannedVM {
	vms := map[string]plannedVM{}
	for i, stage := range p.Stages {
		if p.Actions[stage.Action].Service.Noun != api.NounVM {
			continue
		}
		ignored := slices.Sorted(slices.Values(stage.Ignored))
		for _, target := range stage.Targets {
			if _, isIgnored := slices.BinarySearch(ignored, target); isIgnored {
				continue
			}
			vm := vms[p.Targets[target].Name]
			vm.backend, vm.noLog = cmp.Or(stage.Via, task.DefaultBackend), vm.noLog || stage.NoLog
			vm.secrets = append(vm.secrets, p.Targets[target].References(&p.Stages[i])...)
			vms[p.Targets[target].Name] = vm
		}
	}
	return vms
}

// storeConsole answers a request for a console. It returns true if it has stored any text.
func (w *Worker) storeConsole(
	ctx context.Context, request task.ConsoleRequest, read func(context.Context, *Task) (string, error),
) (stored bool, _ error) {
	reading, cancel := context.WithTimeout(ctx, textRetryFor) // a console that comes too late for the result is still useful
	defer cancel()
	t, err := w.openTryOf(reading, request)
	if err != nil {
		return false, err
	}
	vm, err := t.findVM(reading)
	if err != nil || vm.backend != w.cfg.Backend {
		return false, err
	}
	console, err := read(reading, t.task)
	if err != nil {
		return false, err
	}
	t.task.text.Store(newTextWriter(t.task, api.TextConsole))
	t.task.SaveConsole(reading, console)
	t.task.completeText()
	return t.task.storeRemainingText(ctx), nil
}

// openTryOf reads the try that a request points to from the log. The try belongs to another worker, so its Task can
// make no change and reports no result.
func (w *Worker) openTryOf(ctx context.Context, request task.ConsoleRequest) (*try, error) {
	stored, err := store.ReadOpenTask(ctx, w.js, request.Sequence, request.ID)
	if err != nil {
		return nil, err
	}
	m := stored.Message
	t, scrub := &try{w: w, js: w.js, msg: m, handler: handler{effect: action.Waits}}, scrubber{w, new(permanentSecrets)}
	t.deadline.set(m.Deadline, w.coordinatorClock(m, 0))
	t.setNotes(nil)
	t.task = &Task{
		ID: m.ID, Run: m.Run, Stage: m.Stage, Action: m.Action, Try: m.Try, Check: true, Started: m.Started, Opened: m.Opened,
		Target: m.Target, Address: m.Address, Parent: m.Parent, ParentAddress: m.ParentAddress, try: t, scrub: scrub,
		Log: scrub.logger().With().Str("run", m.Run).Str("stage", m.Stage).Str("target", m.Target).Logger(),
	}
	return t, nil
}
