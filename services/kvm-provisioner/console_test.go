package kvmprovisioner_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// guestWait is an action of another worker, which waits for a guest in vain.
var guestWait = action.Spec[struct{}]{
	Name: "guest.wait", Service: action.Service{Name: "guests", Noun: "guest"}, Effect: action.Waits,
}

// siteWithSilentVM returns a site with the VM ctl01, whose console shows a secret that kvm-provisioner has not used.
func siteWithSilentVM(t *testing.T) *site {
	s := newSite(t)
	s.cfg.Worker.Secrets = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(s.cfg.Worker.Secrets, "root"), []byte("hunter2"), 0o600))
	s.serve()
	s.succeeds(vm("ctl01", nil))
	console := strings.NewReader("cloud-init: the password is hunter2\r\n\x1b[31mKernel panic\x1b[0m")
	require.NoError(t, s.connect().Upload(t.Context(), virtsim.Pool, "muster.ctl01.console.log", console))
	w := worker.New(s.Worker(), guestWait.Service)
	worker.Handle(w, guestWait, time.Minute, func(context.Context, *worker.Task, struct{}) error {
		return worker.Waiting("no answer")
	})
	s.Go(w.Run)
	return s
}

// waitInVain returns a try that times out, in a plan that has made the VM before. change edits the plan's VM stage.
func waitInVain(name string, change func(*plan.Stage)) bustest.Try {
	p := &plan.Plan{
		Targets: []plan.Target{{Name: name, Parent: "kvm01"}},
		Actions: map[string]action.Traits{spec.Present.Name: {Service: spec.Present.Service}},
		Stages: []plan.Stage{
			{Name: "vms", Action: spec.Present.Name, Targets: []int{0}, With: action.Params{
				"cloud_init": json.RawMessage(`{"user_data": {"password": {"secret": "root"}}}`),
			}},
			{Name: "stage", Action: guestWait.Name, Targets: []int{0}},
		},
	}
	change(&p.Stages[0])
	return bustest.Try{Action: guestWait.Action(), Target: name, Parent: "kvm01", Plan: p, Timeout: -time.Minute}
}

func asItIs(*plan.Stage) {}

func TestAnotherWorkersFailedWaitGetsTheConsoleBeforeItsResult(t *testing.T) {
	s := siteWithSilentVM(t)
	opened := s.Open(waitInVain("ctl01", asItIs))
	assert.Equal(t, api.Result{Status: api.Failed, Reason: api.ReasonTimeout, Message: "no answer after 1m", HasText: true},
		opened.Result())
	texts := opened.Texts()
	require.Len(t, texts, 1)
	assert.Equal(t, "cloud-init: the password is ***\nKernel panic", texts[0].Content)
	assert.Equal(t, []string{"kvm-provisioner", api.TextConsole}, []string{texts[0].Service, texts[0].Source})
}

func TestNoConsoleIsSavedWhereItMustNotBe(t *testing.T) {
	s := siteWithSilentVM(t)
	quiet := waitInVain("ctl01", asItIs)
	quiet.NoLog = true
	for name, try := range map[string]bustest.Try{
		"the wait has no_log":     quiet,
		"the VM stage has no_log": waitInVain("ctl01", func(s *plan.Stage) { s.NoLog = true }),
		"the plan has no such VM": waitInVain("ctl01", func(s *plan.Stage) { s.Targets = nil }),
		"its backend is down":     waitInVain("ctl01", func(s *plan.Stage) { s.Via = "east" }),
		"the VM is gone":          waitInVain("ctl02", asItIs),
		"a secret cannot be masked": waitInVain("ctl01", func(s *plan.Stage) {
			s.With["cloud_init"] = json.RawMessage(`{"user_data": {"secret": "deleted"}}`)
		}),
	} {
		opened := s.Open(try)
		assert.Equal(t, api.Result{Status: api.Failed, Reason: api.ReasonTimeout, Message: "no answer after 1m"},
			opened.Result(), name)
		assert.Empty(t, opened.Text(), name)
	}
	// The log now has records, tasks that open a try, and tasks that close one. None of them is an open try with this id.
	for sequence := range uint64(20) {
		request := task.ConsoleRequest{Sequence: sequence, ID: "x"}
		_, err := bus.Request[task.ConsoleAnswer](t.Context(), s.Conn, task.ConsoleSubject(task.DefaultBackend), request)
		assert.ErrorIs(t, err, &api.Error{Code: api.CodeNotFound}, sequence)
	}
}

func TestAVMsOwnTimeoutKeepsTheConsoleAndNoLogOverridesShowConsole(t *testing.T) {
	s := siteWithSilentVM(t)
	try := waitFor("ctl01", "stopped")
	try.Timeout, try.With["show_console"] = time.Minute, true
	opened := s.Open(try)
	assert.Contains(t, opened.Result().Message, "Kernel panic")
	assert.Contains(t, opened.Text(), "\nKernel panic")

	try.NoLog = true
	opened = s.Open(try)
	assert.Equal(t, "still running on kvm01 (its console is in the volume muster.ctl01.console.log) after 1m",
		opened.Result().Message)
	assert.Empty(t, opened.Text())
}

func TestAVMsOwnFailureGuardsTheConsoleAsAnotherWorkersDoes(t *testing.T) {
	const inVolume = "(its console is in the volume muster.ctl01.console.log)"
	for _, c := range []struct {
		name, message, text string
		change              func(*plan.Stage)
	}{
		{"an earlier stage's secret", "the password is *** | Kernel", "cloud-init: the password is ***\nKernel panic", asItIs},
		{"an earlier stage's no_log", inVolume, "", func(s *plan.Stage) { s.NoLog = true }},
		{"a secret that cannot be masked", inVolume, "", func(s *plan.Stage) {
			s.With["cloud_init"] = json.RawMessage(`{"user_data": {"secret": "deleted"}}`)
		}},
	} {
		for _, try := range []bustest.Try{waitFor("ctl01", "running"), vm("ctl01", nil)} {
			t.Run(try.Action.Name+" and "+c.name, func(t *testing.T) {
				s := siteWithSilentVM(t)
				try.Plan, try.Timeout, try.With["show_console"] = waitInVain("ctl01", c.change).Plan, -time.Minute, true
				try.Plan.Stages[1].Action = try.Action.Name
				s.Set("kvm01", "ctl01", hypervisor.Crashed)
				opened := s.Open(try)
				assert.Contains(t, opened.Result().Message, c.message)
				assert.Equal(t, c.text, opened.Text())
			})
		}
	}
}
