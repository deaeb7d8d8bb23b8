// Package standin replaces ssh-runner in rehearsals. It opens no connection and runs no command.
package standin

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

// How long a simulated command and a simulated reboot take.
const (
	commandTime = 20 * time.Second
	rebootTime  = 90 * time.Second
)

type hosts struct {
	simsite.Base
	site *simsite.Site
}

// New starts the stand-in.
func New(s *simsite.Site) (simsite.StandIn, error) { return hosts{site: s}, nil }

func (h hosts) Serve(ctx context.Context, cfg worker.Config) error {
	w := worker.New(cfg, spec.Worker.Service)
	worker.Handle(w, spec.Wait, 5*time.Second, h.wait)
	worker.Handle(w, spec.Run, 5*time.Second, h.run)
	worker.Handle(w, spec.Reboot, 5*time.Second, h.reboot)
	return w.Run(ctx)
}

func (h hosts) wait(_ context.Context, t *worker.Task, _ spec.WaitParams) error {
	if h.site.Fails(t) || !h.site.Host(t.Target).IsUp(h.site.Clock.Now()) {
		return worker.Waiting("connection refused")
	}
	t.Say("logged in")
	return nil
}

func (h hosts) run(_ context.Context, t *worker.Task, p spec.RunParams) error {
	switch {
	case p.ReadOnly && h.site.Fails(t):
		return worker.Waiting("the command exited with 1")
	case p.ReadOnly:
	case t.Check:
		return worker.Unchecked("a command is not run in a check unless it has read_only: true")
	default:
		if err := h.change(t, "ran", commandTime); err != nil {
			return err
		}
	}
	for key, value := range h.site.MadeUpOutputs(t.Stage) {
		t.Output(key, value)
	}
	t.Output(spec.ExitCode, 0)
	t.Say("the command exited with 0")
	return nil
}

func (h hosts) reboot(_ context.Context, t *worker.Task, _ spec.RebootParams) error {
	if err := h.change(t, "rebooted", rebootTime); err != nil {
		return err
	}
	t.Output(spec.BootID, uuid.NewSHA1(uuid.Nil, []byte(t.ID)).String())
	t.Say("rebooted")
	return nil
}

// change simulates a change that takes some time. It returns nil once the change is over.
func (h hosts) change(t *worker.Task, what string, takes time.Duration) error {
	if h.site.Fails(t) && !h.site.FailsInStage(t) {
		return worker.Fail(api.ReasonUnreachable, "no answer")
	}
	if began := worker.Memory[bool](t); !*began {
		if err := t.Change(what, true, func() error { return nil }); err != nil {
			return err
		}
		*began = true
	}
	if t.Since(t.Opened) < takes {
		return worker.Working("the command is running")
	}
	if h.site.FailsInStage(t) {
		return worker.Fail(spec.ReasonCommandFailed, "the command exited with 1")
	}
	return nil
}

func (h hosts) Untested() []string {
	untested := []string{"SSH: no connection was made and no command ran, so users, keys and scripts are untested."}
	if h.site.Uses(spec.Run.Name) {
		untested = append(untested, "Outputs of commands: they are made up, so that every stage with `when` or `unless` runs.")
	}
	return untested
}
