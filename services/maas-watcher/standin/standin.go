// Package standin provides maas-watcher for rehearsals. It runs the real worker against a simulated MAAS.
package standin

import (
	"context"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/service/simsite"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

type standIn struct {
	simsite.Base
	site *simsite.Site
	maas *maassim.MAAS
}

// New starts the stand-in.
func New(s *simsite.Site) (simsite.StandIn, error) {
	boot := func(name string) {
		if s.Host(name) == nil { // MAAS adds its built-in domain to a short name
			name = strings.TrimSuffix(strings.ToLower(name), ".maas")
		}
		s.Boot(name)
	}
	sim, err := maassim.New(maassim.Config{Clock: s.Clock, Seed: s.Seed, OnDeployed: boot})
	return standIn{site: s, maas: sim}, err
}

func (m standIn) Close() { m.maas.Close() }

func (m standIn) Serve(ctx context.Context, w worker.Config) error {
	w.OnTry = m.onTry
	return maaswatcher.Run(ctx, maaswatcher.Config{
		Worker:   w,
		Settings: spec.Settings{URL: m.maas.URL, APIKey: m.maas.APIKey},
	})
}

// awaited returns the first of the statuses that a maas.wait stage waits for.
func awaited(h *simsite.Host, stage *plan.Stage) maas.Status {
	params, _ := spec.Wait.Decode(h.Params(stage)) // the plan was validated
	status, _ := maas.ParseStatus(params.Status[0])
	return status
}

// Place adds the host to MAAS in the status that the host's first MAAS stage expects. If only a rollback uses MAAS, the
// host is in service, so it is Deployed.
func (m standIn) Place(h *simsite.Host) (boots bool, err error) {
	usesMAAS := func(s *plan.Stage) bool { return strings.HasPrefix(s.Action, "maas.") }
	if !slices.ContainsFunc(h.Stages, usesMAAS) {
		return false, nil
	}
	m.maas.SetHardware(h.Name, hardware(h))
	stages := h.NormalStages()
	first := slices.IndexFunc(stages, usesMAAS)
	if first < 0 {
		return false, m.maas.Add(maassim.Machine{Name: h.Name, Status: maas.Deployed, Image: image(h)})
	}
	boots = slices.ContainsFunc(stages, func(s *plan.Stage) bool { return s.Action == spec.Deploy.Name })
	status := maas.Ready
	switch stage := stages[first]; stage.Action {
	case spec.Enlist.Name:
		return boots, nil
	case spec.Release.Name:
		status, boots = maas.Deployed, boots && first == 0
		// If a stage comes before the release, that stage expects the old installation to be up. The host must then
		// boot at once.
	case spec.Wait.Name:
		status = awaited(h, stage)
		switch status {
		case maas.Ready:
			status = maas.Commissioning
		case maas.Deployed:
			status, boots = maas.Deploying, true
		default:
		}
	}
	return boots, m.maas.Add(maassim.Machine{Name: h.Name, Status: status, Image: image(h)})
}

// image returns the release and kernel that the machine should start with. They come from the first stage that names
// either.
func image(h *simsite.Host) maas.Image {
	for _, stage := range h.Stages {
		if stage.Action == spec.Release.Name { // stages after a release describe the next installation
			break
		}
		if stage.Action == spec.Wait.Name || stage.Action == spec.Deploy.Name {
			params, _ := spec.Deploy.Decode(h.Params(stage)) // maas.wait has the same keys
			if params.DistroSeries+params.HWEKernel != "" {
				return maas.Image{DistroSeries: params.DistroSeries, HWEKernel: params.HWEKernel}
			}
		}
	}
	return maas.Image{}
}

// Kill makes the machine hang in commissioning and in deployment, and fail every release.
func (m standIn) Kill(name string) {
	m.maas.Inject(name, maassim.HangCommissioning, maassim.Always)
	m.maas.Inject(name, maassim.HangDeploying, maassim.Always)
	m.maas.Inject(name, maassim.FailReleasing, maassim.Always)
}

// Fail makes the operation fail that a maas.wait stage waits for. That operation begins before the stage's first try.
// In a block, it may be the work of an earlier stage, so onTry fails the try instead.
func (m standIn) Fail(f simsite.Fault, h *simsite.Host, stage *plan.Stage) {
	if stage.Action != spec.Wait.Name || stage.Block != "" {
		return
	}
	fault := maassim.FailCommissioning
	if awaited(h, stage) == maas.Deployed {
		fault = maassim.FailDeployment
	}
	m.maas.Inject(h.Name, fault, f.Times(maassim.Always))
}

// changeFaults maps each action that changes a machine to the simulated fault that makes the action fail.
var changeFaults = map[string]maassim.Fault{
	spec.Enlist.Name:    maassim.RejectEnlistment,
	spec.Configure.Name: maassim.RejectSettings,
	spec.Release.Name:   maassim.FailReleasing,
	spec.Deploy.Name:    maassim.FailDeployment,
}

// onTry injects one fault if the try is meant to fail. So another stage with the same action, such as a rollback that
// deploys the old release, can still succeed.
func (m standIn) onTry(t *worker.Task) error {
	fault, changes := changeFaults[t.Action]
	switch {
	case !m.site.FailsInStage(t):
	case changes:
		m.maas.Inject(t.Target, fault, 1)
	case m.site.IsInBlock(t):
		return simsite.ErrSimulated
	}
	return nil
}

func (m standIn) Untested() []string {
	sentences := []string{
		"MAAS: each machine was made up to suit the plan, so its name, status, BMC and hardware were not checked.",
	}
	if m.site.Uses(spec.Deploy.Name) {
		sentences = append(sentences, "Installations: the simulated MAAS has every release and kernel, and ran no user data.")
	}
	return sentences
}
