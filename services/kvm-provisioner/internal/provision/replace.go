package provision

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// replacement is the VM that a later stage makes in place of the VM that vm.absent is about to remove.
type replacement struct {
	creation
	forecast *creationForecast
	// knows is false if one of these parameters needs a value from the run. params then has that parameter's default.
	knows func(keys ...string) bool
}

// checkReplacement fails if a later stage of the plan would try to make the VM again, and could not. The VM is then better
// left as it is. It skips the parameters whose values are not known yet.
func (r removal) checkReplacement(ctx context.Context) error {
	f, err := r.forecast(ctx, r.task)
	if err != nil {
		return err
	}
	keeps, stages := r.params.KeepVolumes, f.later(r.name)
	next := slices.IndexFunc(stages, func(i int) bool { return f.is(i, spec.Present.Name) })
	if next < 0 {
		return nil
	}
	if slices.ContainsFunc(stages[:next], func(i int) bool { return f.is(i, spec.Absent.Name) }) {
		keeps = false // a second vm.absent is there to delete the disks
	}
	knows := func(keys ...string) bool { return f.knows(stages[next], r.name, keys...) }
	known := f.plan.Params(stages[next], f.targets[r.name])
	if !knows("memory") {
		known["memory"] = json.RawMessage(`"1MiB"`) // the least that is valid, so that the rest can still be judged
	}
	params, invalid := spec.Present.Decode(known)
	if invalid != nil || !knows("check_fit", "accept") {
		return nil //nolint:nilerr // the later stage cannot be judged yet
	}
	if r.AdjustReplacement != nil {
		params = r.AdjustReplacement(params)
	}
	err = replacement{creation{r.vm, &tryState{}, params}, f.creations[stages[next]], knows}.check(ctx, keeps)
	return worker.Explain(err, "the VM stays, because stage "+f.plan.Stages[stages[next]].Name+" could not make it again")
}

func (r replacement) check(ctx context.Context, keepsDisks bool) error {
	has, err := r.conn.Resources(ctx, r.Pool)
	if err != nil {
		return err
	}
	r.resources = &has
	if err := r.checkNoTwin(ctx, anyState); err != nil {
		return err
	}
	var kept []hypervisor.Volume
	knowsDisks := r.knows("image", "checksum", "disks")
	if keepsDisks && knowsDisks {
		if kept, err = r.ownDisks(ctx); err != nil {
			return err
		}
		if err := r.checkKeptDisks(ctx, kept); err != nil {
			return err
		}
	}
	if r.params.CheckFit {
		if err := r.checkHardware(has, r.certainHardware()); err != nil {
			return err
		}
	}
	if knowsDisks {
		_, err = r.checkImages(ctx, kept)
	}
	if err != nil && (!errors.As(err, new(serverSilent)) || !r.forecast.afterOtherChanges) {
		return err
	}
	if r.params.CheckFit {
		return r.checkForecastMemory(ctx, r.forecast, has.MemoryMiB)
	}
	return nil
}

// certainHardware returns the new domain, without the needs that are unknown or that a stage in between might meet.
func (r replacement) certainHardware() hypervisor.Domain {
	domain := desiredDomain(r.name, r.params)
	if r.forecast.afterOtherChanges {
		return hypervisor.Domain{CPUs: domain.CPUs, MemoryMiB: domain.MemoryMiB}
	}
	if !r.knows("nics") {
		domain.NICs = nil
	}
	return domain
}

// checkKeptDisks fails if the disks that vm.absent keeps have another size or image than the new VM needs. It cannot
// compare the cloud-init data, whose secrets and files only the later stage's try can read.
func (r replacement) checkKeptDisks(ctx context.Context, kept []hypervisor.Volume) error {
	d, err := r.compareDisks(ctx, kept)
	if err != nil {
		return err
	}
	return r.requireAccepted(d, "the disks that keep_volumes keeps differ from the plan", "leave keep_volumes out")
}
