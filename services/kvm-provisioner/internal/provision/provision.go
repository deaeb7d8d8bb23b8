// Package provision carries out vm.present, vm.wait and vm.absent.
//
// A VM is made in this order: images, disks, cloud-init disk, definition, autostart, start. It is removed in
// the reverse. So a domain is defined only while its disks are whole, and a look can take up where another broke off.
package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/fleet"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
)

// Why a try fails.
const (
	reasonRefused     = "hypervisor_refused"
	reasonDoesNotFit  = "does_not_fit"
	reasonBadImage    = "bad_image"
	reasonStartFailed = "start_failed"
	reasonNotOurs     = "not_made_by_muster"
	reasonInUse       = "volume_in_use"
)

// Provisioner makes, awaits and removes VMs.
type Provisioner struct {
	Fleet  *fleet.Fleet
	Images *image.Fetcher
	Pool   string
	NewKey func() (seed.Key, error)
	// Wake has a target looked at again.
	Wake func(target string)
	// OneDaemon tells that the fleet reaches the same libvirtd for every parent. Unless SingleHost says that this is
	// intended, only one parent is allowed.
	OneDaemon, SingleHost bool

	starting sync.Map // of *starts, by daemon
}

// vm is one look at a task's VM.
type vm struct {
	*Provisioner
	task       *worker.Task
	conn       hypervisor.Conn
	name, host string
}

// look connects to a task's hypervisor, and ends the try if that refuses anything.
func (p *Provisioner) look(ctx context.Context, t *worker.Task, look func(vm) error) error {
	if t.Parent == "" {
		return worker.Fail(api.ReasonInvalid, "a VM needs a parent, which is its hypervisor")
	}
	if strings.Contains(t.Target, "/") || len(t.Target) > maxName {
		return worker.Fail(api.ReasonInvalid, "a VM's name may have at most %d characters, and no /", maxName)
	}
	conn, err := p.Fleet.Parent(ctx, t)
	v := vm{p, t, conn, t.Target, t.Parent}
	if err != nil {
		err = fmt.Errorf("connect to %s: %w", t.Parent, err)
	} else if err = v.checkOneParent(ctx); err == nil {
		err = look(v)
	}
	if refusal, ok := errors.AsType[*hypervisor.Refusal](err); ok {
		return worker.Fail(reasonRefused, "%s: %s", t.Parent, refusal.Message)
	}
	return err
}
