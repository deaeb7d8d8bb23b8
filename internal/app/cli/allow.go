package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
	portspec "github.com/muster-fleet/muster/services/port-prober/spec"
)

const (
	// namesPerQuestion keeps a question to a worker small enough for one NATS message.
	namesPerQuestion = 2000
	// allowCheckTimeout can be short, because the check is only an early warning: a worker checks again before it acts.
	allowCheckTimeout = 3 * time.Second
)

// checkAllowed asks a server's workers whether their allow lists permit what the plan names. The user then sees a refusal
// before the first stage starts, and not halfway through the run. A worker that does not answer is skipped.
func (c *checkedPlan) checkAllowed(ctx context.Context, s *session.Session) error {
	ctx, cancel := context.WithTimeout(ctx, allowCheckTimeout)
	defer cancel()
	var refusals []error
	questions := c.allowQuestions()
	for _, worker := range slices.Sorted(maps.Keys(questions)) {
		for _, kind := range slices.Sorted(maps.Keys(questions[worker])) {
			names := slices.Compact(slices.Sorted(slices.Values(questions[worker][kind])))
			for batch := range slices.Chunk(names, namesPerQuestion) {
				_, err := bus.Request[struct{}](ctx, s.Conn(), task.AllowSubject(worker), task.AllowQuestion{kind: batch})
				if errors.Is(err, allow.ErrRefused) {
					refusals = append(refusals, err)
					break
				}
			}
		}
	}
	if refusals == nil {
		return nil
	}
	if _, err := s.Get(ctx, c.request.ID); err == nil {
		return nil // the run exists, so the command only joins it
	}
	return allow.Refusal("the server does not allow this plan; see docs/reference/allow.md\n%v", errors.Join(refusals...))
}

// checkPrometheus refuses a local run that has no Prometheus for its prometheus.wait. port-prober starts without that
// setting, so the run would otherwise fail only after it had changed a host. On a server, checkAllowed finds this.
func (a *app) checkPrometheus(c *checkedPlan) error {
	for _, stage := range c.Stages {
		values := a.settings.Values(portspec.Worker, cmp.Or(stage.Via, task.DefaultBackend))
		if stage.Action == portspec.Prometheus.Name && c.sampleTargets(&stage) != nil && values["prometheus.url"] == "" {
			return fmt.Errorf("stage %s: %w", stage.Name, portspec.ErrNoPrometheus)
		}
	}
	return nil
}

// allowQuestions returns, for each worker, the names in the plan that the worker's allow lists apply to, such as actions
// and secrets. Network addresses are left out, because they are known only when a worker dials them.
func (c *checkedPlan) allowQuestions() map[string]task.AllowQuestion {
	questions := map[string]task.AllowQuestion{}
	add := func(worker, kind, name string) {
		if questions[worker] == nil {
			questions[worker] = task.AllowQuestion{}
		}
		questions[worker][kind] = append(questions[worker][kind], name)
	}
	for _, stage := range c.Stages {
		worker, targets := c.Worker(&stage), c.sampleTargets(&stage)
		if worker == "" || targets == nil {
			continue
		}
		add(worker, allow.Actions, stage.Action)
		declared, _ := c.catalog.Action(stage.Action)
		for _, t := range targets {
			for _, ref := range t.References(&stage) {
				if ref.Secret != "" {
					add(worker, allow.Secrets, ref.Secret)
				} else if ref.Model != "" {
					add(worker, allow.Model, ref.Model)
					add(api.ModelService, allow.Model, ref.Model)
				}
			}
			if declared.Needs == nil {
				continue
			}
			for kind, names := range declared.Needs(t.Params(&stage)) {
				for _, name := range names {
					add(worker, kind, name)
				}
			}
		}
	}
	return questions
}

// sampleTargets returns the targets that take part in a stage, but only one of those that share the stage's parameters.
// A nil target stands for those that a source has yet to give. The result is nil if no target takes part.
func (c *checkedPlan) sampleTargets(stage *plan.Stage) (targets []*plan.Target) {
	hasShared := len(stage.Unanswered) > 0
	if hasShared {
		targets = append(targets, nil)
	}
	for _, i := range c.takingPart(stage) {
		t := &c.Targets[i]
		if t.DiffersIn(stage) || !hasShared {
			targets = append(targets, t)
		}
		hasShared = hasShared || !t.DiffersIn(stage)
	}
	return targets
}
