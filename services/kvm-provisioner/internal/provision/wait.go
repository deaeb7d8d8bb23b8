package provision

import (
	"context"
	"errors"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

const absent hypervisor.State = "absent"

// Wait implements the action vm.wait. It always reads the VM's state from the hypervisor. A libvirt event only causes
// Wait to be called again sooner.
func (p *Provisioner) Wait(ctx context.Context, t *worker.Task, params spec.WaitParams) error {
	return p.withVM(ctx, t, func(v vm) error {
		state, err := v.conn.State(ctx, v.name)
		if errors.Is(err, hypervisor.ErrNotFound) {
			state, err = absent, nil
		}
		switch {
		case err != nil:
			return err
		case state == hypervisor.State(params.State):
			t.Say("%s on %s", state, v.host)
			return nil
		case t.Last():
			return worker.Waiting("still %s on %s%s", state, v.host, v.consoleNote(ctx, params.ShowConsole))
		}
		return worker.Waiting("still %s on %s", state, v.host)
	})
}
