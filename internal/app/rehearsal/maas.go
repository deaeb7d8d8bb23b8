package rehearsal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
)

type machines struct {
	inert
	maas *maassim.MAAS
}

func (s *Site) startMAAS() (backend, error) {
	sim, err := maassim.New(maassim.Config{Clock: s.Clock, Seed: s.Seed, OnDeployed: s.boot})
	return machines{maas: sim}, err
}

func (m machines) close() { m.maas.Close() }

func (m machines) serve(ctx context.Context, w worker.Config) error {
	return maaswatcher.Run(ctx, maaswatcher.Config{Worker: w, URL: m.maas.URL, APIKey: m.maas.APIKey})
}

// awaited returns the status that a maas.wait stage is first of all waiting for.
func awaited(h *host, stage *plan.Stage) maas.Status {
	params, _ := action.MAASWait.Decode(h.params(stage)) // the plan was validated
	status, _ := maas.ParseStatus(params.Status[0])
	return status
}

func (m machines) place(h *host) (boots bool, err error) {
	boots = h.has(action.MAASDeploy.Name)
	first := slices.IndexFunc(h.stages, func(s *plan.Stage) bool { return strings.HasPrefix(s.Action, "maas.") })
	if first < 0 {
		return boots, nil
	}
	m.maas.Equip(h.Name, hardware(h))
	status := maas.Ready
	switch stage := h.stages[first]; stage.Action {
	case action.MAASEnlist.Name:
		return boots, nil
	case action.MAASRelease.Name:
		status, boots = maas.Deployed, boots && first == 0 // an earlier stage expects the old installation to be up
	case action.MAASWait.Name:
		switch status = awaited(h, stage); status {
		case maas.Ready:
			status = maas.Commissioning
		case maas.Deployed:
			status, boots = maas.Deploying, true
		default:
		}
	}
	return boots, m.maas.Add(maassim.Machine{Name: h.Name, Status: status, Image: image(h)})
}

// image returns what the first stage that names a release or a kernel expects the machine to have.
func image(h *host) maas.Image {
	for _, stage := range h.stages {
		if stage.Action == action.MAASRelease.Name { // what is released is an older installation
			break
		}
		if stage.Action == action.MAASWait.Name || stage.Action == action.MAASDeploy.Name {
			params, _ := action.MAASDeploy.Decode(h.params(stage)) // maas.wait has the same keys
			if params.DistroSeries+params.HWEKernel != "" {
				return maas.Image{DistroSeries: params.DistroSeries, HWEKernel: params.HWEKernel}
			}
		}
	}
	return maas.Image{}
}

// hardware gives a machine the interfaces, subnets and disks that its maas.configure stages name.
func hardware(h *host) (has maassim.Hardware) {
	for _, stage := range h.stages {
		if stage.Action != action.MAASConfigure.Name {
			continue
		}
		params, _ := action.MAASConfigure.Decode(h.params(stage)) // the plan was validated
		for _, label := range slices.Sorted(maps.Keys(params.Interfaces)) {
			nic := params.Interfaces[label]
			name := cmp.Or(nic.Subnet, label)
			subnet := maas.Subnet{Name: name, CIDR: name, Gateway: nic.Gateway, VLAN: maas.VLAN{ID: nic.VLAN}}
			has.Ports = append(has.Ports, maassim.Port{MAC: nic.MAC, Subnet: subnet})
		}
		for _, disk := range []string{params.DiskLayout.BootableDevice, params.DiskLayout.RootDevice} {
			if disk = strings.TrimPrefix(disk, "/dev/"); disk != "" && !slices.Contains(has.Disks, disk) {
				has.Disks = append(has.Disks, disk)
			}
		}
	}
	return has
}

func (m machines) kill(name string) {
	m.maas.Inject(name, maassim.HangCommissioning, maassim.Always)
	m.maas.Inject(name, maassim.HangDeploying, maassim.Always)
	m.maas.Inject(name, maassim.FailReleasing, maassim.Always)
}

func (m machines) fail(f Fault, h *host, stage *plan.Stage) {
	switch stage.Action {
	case action.MAASEnlist.Name:
		m.maas.Inject(h.Name, maassim.RejectEnlistment, f.times(maassim.Always))
	case action.MAASConfigure.Name:
		m.maas.Inject(h.Name, maassim.RejectSettings, f.times(maassim.Always))
	case action.MAASRelease.Name:
		m.maas.Inject(h.Name, maassim.FailReleasing, f.times(maassim.Always))
	case action.MAASWait.Name, action.MAASDeploy.Name:
		fault := maassim.FailDeployment
		if stage.Action == action.MAASWait.Name && awaited(h, stage) != maas.Deployed {
			fault = maassim.FailCommissioning
		}
		m.maas.Inject(h.Name, fault, f.times(maassim.Always))
	}
}
