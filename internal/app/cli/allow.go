package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/muster-fleet/muster/pkg/api"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
)

const (
	// namesAtOnce keeps a question within a message.
	namesAtOnce = 2000
	// vetPatience is short, since the answer is a courtesy: a worker checks again when it acts.
	vetPatience = 3 * time.Second
)

// vet asks a server's workers whether they allow what the plan names, so that a refusal comes before the first stage
// and not in the last. A worker that does not answer has no say.
func (c *checked) vet(ctx context.Context, s *session) error {
	ctx, cancel := context.WithTimeout(ctx, vetPatience)
	defer cancel()
	var refusals []error
	wants := c.wants()
	for _, worker := range slices.Sorted(maps.Keys(wants)) {
		for _, kind := range slices.Sorted(maps.Keys(wants[worker])) {
			for names := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(wants[worker][kind]))), namesAtOnce) {
				_, err := bus.Request[struct{}](ctx, s.conn, task.AllowSubject(worker), task.AllowQuestion{kind: names})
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
	if _, err := s.Get(ctx, c.request.ID); err == nil { // it was started before, and is only being joined
		return nil
	}
	return allow.Refusal("the server does not allow this plan; see docs/allow.md\n%v", errors.Join(refusals...))
}

// wants returns what the plan will ask of each worker. Addresses are left out: they are known only when they are dialled.
func (c *checked) wants() map[string]task.AllowQuestion {
	wants := map[string]task.AllowQuestion{}
	add := func(worker, kind, name string) {
		if wants[worker] == nil {
			wants[worker] = task.AllowQuestion{}
		}
		wants[worker][kind] = append(wants[worker][kind], name)
	}
	for _, stage := range c.Stages {
		a, _ := c.catalog.Action(stage.Action)
		worker := task.Worker(a.Service.Name, cmp.Or(stage.Via, task.DefaultBackend))
		layers := c.layers(stage)
		if a.Service.Name == "" || layers == nil {
			continue
		}
		add(worker, allow.Actions, stage.Action)
		for _, params := range layers {
			for _, ref := range params.References() {
				if ref.Secret != "" {
					add(worker, allow.Secrets, ref.Secret)
				} else if ref.Model != "" {
					add(worker, allow.Model, ref.Model)
					add(api.ModelService, allow.Model, ref.Model)
				}
			}
			if a.Needs == nil {
				continue
			}
			for kind, names := range a.Needs(params) {
				for _, name := range names {
					add(worker, kind, name)
				}
			}
		}
	}
	return wants
}

// layers returns the parameters with which a stage will act: those of each target that it does not leave out.
func (c *checked) layers(stage plan.Stage) (layers []action.Params) {
	shared := len(stage.Unanswered) > 0
	for _, i := range stage.Targets {
		if _, picked := slices.BinarySearch(c.only, i); (!picked && len(c.only) > 0) || slices.Contains(stage.Ignored, i) {
			continue
		}
		own := c.Targets[i].With[stage.Name]
		if len(own) == 0 {
			shared = true
			continue
		}
		layers = append(layers, action.Merge(stage.With, own))
	}
	if shared {
		layers = append(layers, stage.With)
	}
	return layers
}
