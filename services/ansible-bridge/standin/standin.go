// Package standin replaces ansible-bridge in rehearsals. It runs no playbook.
package standin

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ansible-bridge/spec"
)

// playbookTime is how long a simulated playbook takes.
const playbookTime = 30 * time.Second

type ansible struct {
	simsite.Base
	site *simsite.Site
}

// New starts the stand-in.
func New(s *simsite.Site) (simsite.StandIn, error) { return ansible{site: s}, nil }

func (a ansible) Serve(ctx context.Context, cfg worker.Config) error {
	w := worker.New(cfg, spec.Worker.Service)
	worker.Handle(w, spec.Playbook, 5*time.Second, a.playbook)
	return w.Run(ctx)
}

func (a ansible) playbook(_ context.Context, t *worker.Task, _ spec.PlaybookParams) error {
	if a.site.Fails(t) && !a.site.FailsInStage(t) {
		return worker.Fail(api.ReasonUnreachable, "Ansible could not connect")
	}
	if began := worker.Memory[bool](t); !*began {
		if err := t.Change("tasks", []string{"simulated"}, func() error { return nil }); err != nil {
			return err
		}
		*began = true
	}
	if t.Since(t.Opened) < playbookTime {
		return worker.Working("the playbook is running")
	}
	if a.site.FailsInStage(t) {
		return worker.Fail(spec.ReasonTaskFailed, "a simulated task failed")
	}
	t.Say("simulated")
	return nil
}

func (ansible) Untested() []string {
	return []string{"Ansible: no playbook was read or run, so its path, its tasks and the hosts that it matches are untested."}
}
