package provision

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// replacement is the VM that a later stage makes in place of the VM that vm.absent is about to remove.
type replacement struct {
	creation
	forecast *forecast
	// stageIndex is the later stage's place in the plan.
	stageIndex int
	// unknown holds the parameters whose values are not known yet. params has their defaults.
	unknown map[string]bool
	old     hypervisor.Domain
}

// checkReplacement fails if a later stage of the plan would try to make the VM again, and could not. The VM is then better
// left as it is. It skips the parameters whose values are not known yet.
func (r removal) checkReplacement(ctx context.Context, old hypervisor.Domain) error {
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
	later := replacement{
		creation: creation{vm: r.vm, tryState: worker.Memory[tryState](r.task)},
		forecast: f, stageIndex: stages[next], unknown: map[string]bool{}, old: old,
	}
	if err = later.readParams(ctx); err == nil {
		err = later.check(ctx, keeps)
	}
	if errors.Is(err, errNotKnownYet) {
		return nil
	}
	name := f.plan.Stages[stages[next]].Name
	if errors.As(err, new(stillFetching)) {
		return worker.Waiting("still fetching the image for stage %s to %s", name, r.host)
	}
	return worker.Explain(err, "the VM stays, because stage "+name+" could not make it again")
}

var errNotKnownYet = errors.New("the value is not known yet")

func (r replacement) knows(keys ...string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { return r.unknown[key] })
}

// readParams sets params and unknown. It looks up the files, secrets and model values, as the later stage will.
func (r *replacement) readParams(ctx context.Context) (err error) {
	f, target := r.forecast, &r.forecast.plan.Targets[r.forecast.targets[r.name]]
	s := &f.plan.Stages[r.stageIndex]
	lookUp := func(ref action.Reference) (any, error) {
		if ref.Model != "" && f.modelMayChange(r.stageIndex) {
			return nil, errNotKnownYet
		}
		return r.task.LookUp(ctx, ref)
	}
	for _, ref := range target.References(s) { // these include the references beside a value from the run
		if _, err := lookUp(ref); err != nil && !errors.Is(err, errNotKnownYet) {
			return err
		}
	}
	known, planned := action.Params{}, target.Params(s)
	for key := range action.Merge(s.With, target.With[s.Name]) {
		if r.unknown[key] = planned[key] == nil; r.unknown[key] {
			continue
		}
		resolved, err := action.Params{key: planned[key]}.Resolve(lookUp)
		if r.unknown[key] = errors.Is(err, errNotKnownYet); err != nil && !r.unknown[key] {
			return err
		}
		known = action.Merge(known, resolved)
	}
	if !r.knows("memory") {
		known["memory"] = json.RawMessage(`"1MiB"`) // the least that is valid, so that the rest can still be judged
	}
	if !r.knows("image") {
		delete(known, "checksum")
	}
	r.params, err = spec.Present.Decode(known)
	switch {
	case !r.knows("check_fit", "accept"), err != nil && !r.knows("image", "disks"):
		return errNotKnownYet
	case err != nil:
		return worker.Fail(api.ReasonInvalid, "%v", err)
	case r.AdjustReplacement != nil:
		r.params = r.AdjustReplacement(r.params)
	}
	return nil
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
	if _, err := r.buildSeed(seed.Keys{}); err != nil {
		return err
	}
	if r.knows("nics") {
		if err := r.forecast.checkAddresses(ctx, r.task, r.stageIndex, r.params.Claims()); err != nil {
			return err
		}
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
	if err := r.checkNewHardware(ctx, has); err != nil {
		return err
	}
	if r.params.CheckFit {
		err = r.checkForecastMemory(ctx, r.forecast, r.stageIndex, has.MemoryMiB)
	}
	// A check does not wait, so it judges the images even if a real run would first wait for memory.
	if !knowsDisks || err != nil && !r.task.Check {
		return err
	}
	if imageErr := r.prepareImages(ctx, kept); imageErr != nil {
		return imageErr
	}
	return err
}

// checkNewHardware fails if the hypervisor could not start the new domain. It passes what a stage in between might install.
func (r replacement) checkNewHardware(ctx context.Context, has hypervisor.Resources) error {
	domain, mayInstall := hardwareOf(r.name, r.params), r.forecast.changesHostBefore(r.stageIndex, r.host)
	if !r.knows("nics") {
		domain.NICs = nil
	}
	if r.params.CheckFit {
		needs := domain
		if mayInstall {
			needs = hypervisor.Domain{CPUs: domain.CPUs, MemoryMiB: domain.MemoryMiB}
		}
		if err := r.checkHardware(has, needs); err != nil {
			return err
		}
		if err := r.checkNICModels(); err != nil {
			return err
		}
	}
	if !r.knows("machine", "firmware", "loader") { // these decide the machine type
		return nil
	}
	support, err := r.conn.Support(ctx, domain)
	if err != nil {
		return err
	}
	if mayInstall {
		support.Missing = nil
	}
	return r.requireSupport(support)
}

// checkNICModels fails for a model that neither muster knows nor the old VM has. Only a start would show
// whether QEMU has that model.
func (r replacement) checkNICModels() error {
	for _, nic := range r.params.NICs {
		hasModel := func(old hypervisor.NIC) bool { return old.Model == nic.Model }
		if !nic.HasKnownModel() && !slices.ContainsFunc(r.old.NICs, hasModel) {
			return worker.Certain(worker.Fail(spec.ReasonDoesNotFit, "muster knows no NIC model %s %s", nic.Model, fitAdvice))
		}
	}
	return nil
}

// prepareImages puts the new VM's images into the pool, where the later stage finds them. Only a download shows that an
// image is whole and has its checksum. A check only asks the servers, and leaves its doubts for the later stage to report.
func (r replacement) prepareImages(ctx context.Context, kept []hypervisor.Volume) error {
	if err := allowImages(r.worker, r.params); err != nil {
		return err
	}
	if r.task.Check {
		_, _, err := r.checkImages(ctx, kept)
		return err
	}
	for _, disk := range r.disksToFill(kept) {
		if _, err := r.planVolume(ctx, disk); err != nil {
			return err
		}
	}
	return nil
}

// checkKeptDisks fails if the new VM could not take up the disks that vm.absent keeps.
func (r replacement) checkKeptDisks(ctx context.Context, kept []hypervisor.Volume) error {
	if len(kept) == 0 {
		return nil
	}
	uses, err := r.conn.FileUses(ctx)
	if err != nil {
		return err
	}
	if err := r.checkWritable(uses, kept); err != nil {
		return err
	}
	d, err := r.compareDisks(ctx, kept)
	if err == nil && r.knows("cloud_init", "minion", "host_key") {
		err = r.compareLeftoverSeed(ctx, &d)
	}
	if err != nil {
		return err
	}
	return r.requireUsable(d, "the disks that keep_volumes keeps differ from the plan", "leave keep_volumes out")
}
