package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/app/embedded"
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
				_, err := bus.Request[struct{}](ctx, s.conn, allow.Subject(worker), allow.Question{kind: names})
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
func (c *checked) wants() map[string]allow.Question {
	wants := map[string]allow.Question{}
	add := func(worker, kind, name string) {
		if wants[worker] == nil {
			wants[worker] = allow.Question{}
		}
		wants[worker][kind] = append(wants[worker][kind], name)
	}
	for _, stage := range c.Stages {
		a, _ := action.Find(stage.Action)
		worker := task.Worker(a.Service.Name, cmp.Or(stage.Via, task.DefaultBackend))
		layers := c.layers(stage)
		if a.Service.Name == "" || layers == nil {
			continue
		}
		add(worker, allow.Actions, stage.Action)
		for _, params := range layers {
			for _, ref := range references(params) {
				if ref.Secret != "" {
					add(worker, allow.Secrets, ref.Secret)
				} else if ref.Model != "" {
					add(worker, allow.Model, ref.Model)
					add(embedded.Model, allow.Model, ref.Model)
				}
			}
			if stage.Action == action.VMPresent.Name {
				for _, image := range images(params) {
					add(worker, allow.Images, image)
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
		params := action.Params{}
		maps.Copy(params, stage.With)
		maps.Copy(params, own)
		layers = append(layers, params)
	}
	if shared {
		layers = append(layers, stage.With)
	}
	return layers
}

func references(params action.Params) (refs []action.Reference) {
	var find func(any)
	find = func(value any) {
		if ref, ok := action.AsReference(value); ok {
			refs = append(refs, ref)
		}
		inner, _ := value.([]any)
		if object, ok := value.(map[string]any); ok {
			inner = slices.Collect(maps.Values(object))
		}
		for _, v := range inner {
			find(v)
		}
	}
	for _, raw := range params {
		var value any
		_ = json.Unmarshal(raw, &value) // the plan was checked
		find(value)
	}
	return refs
}

func images(params action.Params) (urls []string) {
	vm, _ := action.VMPresent.Decode(params) // likewise
	for _, disk := range vm.Disks {
		if disk.Image != "" {
			urls = append(urls, disk.Image)
		}
	}
	return urls
}
