package provision

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// The plan parser compares the addresses that are written in the plan. This file finds those that come from a file, a
// secret, the model or the run.

// addressBook holds the addresses that a plan gives to its VMs. All tries of a stage share one.
type addressBook struct {
	lock chan struct{} // holds a value while a try uses holders
	// holders is indexed by action.Claim.Address. It is nil until the plan's VMs have been entered.
	holders map[string][]holder
}

// holder is a VM to which a vm.present stage gives an address.
type holder struct {
	action.Claim
	stage, target int
}

// checkAddresses fails if the plan gives another VM one of the addresses that a vm.present stage gives this VM.
func (f *forecast) checkAddresses(ctx context.Context, t *worker.Task, stage int, claims action.Claims) error {
	book := &f.addresses
	select {
	case book.lock <- struct{}{}:
		defer func() { <-book.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if book.holders == nil {
		holders := f.plannedAddresses(ctx, t)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		book.holders = holders
	}
	for _, own := range f.holdersOf(claims, stage, f.targets[t.Target]) {
		others := book.holders[own.Address]
		if !slices.Contains(others, own) { // the plan alone did not show this address
			book.holders[own.Address] = append(others, own)
		}
		if i := slices.IndexFunc(others, func(other holder) bool { return f.collide(own, other) }); i >= 0 {
			// The message leaves the address out, because it may be part of a secret.
			return worker.Certain(worker.Fail(api.ReasonInvalid, "%s gives this VM the same address as %s in stage %s; "+
				"give each VM its own", cmp.Or(own.Key, "the plan"),
				f.plan.Targets[others[i].target].Name, f.plan.Stages[others[i].stage].Name))
		}
	}
	return nil
}

// plannedAddresses returns the holders of all addresses that can be known by now. It passes over a reference that cannot be
// looked up, because the try of the VM with that reference reports the error.
func (f *forecast) plannedAddresses(ctx context.Context, t *worker.Task) map[string][]holder {
	holders := map[string][]holder{}
	modelFailed := false // a model that does not answer would cost a timeout for each VM
	for _, stage := range f.order {
		if !f.is(stage, spec.Present.Name) {
			continue
		}
		lookUp := func(ref action.Reference) (any, error) {
			if ref.Model != "" && (modelFailed || f.modelMayChange(stage)) {
				return nil, errors.ErrUnsupported
			}
			value, err := t.LookUp(ctx, ref)
			modelFailed = modelFailed || ref.Model != "" && errors.Is(err, &api.Error{Code: api.CodeUnavailable})
			return value, err
		}
		read := map[[2]string]action.Claims{} // most VMs share their stage's parameters
		for _, target := range workingTargets(f.plan.Stages[stage]) {
			params := f.plan.Params(stage, target)
			key := [2]string{string(params["nics"]), string(params["cloud_init"])}
			if _, done := read[key]; !done {
				read[key] = claimsOf(params, lookUp)
			}
			if !f.knows(stage, f.plan.Targets[target].Name, "nics") {
				continue // the networks are unknown
			}
			for _, h := range f.holdersOf(read[key], stage, target) {
				holders[h.Address] = append(holders[h.Address], h)
			}
		}
	}
	return holders
}

// claimsOf returns the addresses in the parameters of vm.present. It looks up only the references to network settings.
func claimsOf(params action.Params, lookUp func(action.Reference) (any, error)) action.Claims {
	p := spec.PresentParams{CloudInit: &spec.CloudInit{}}
	_ = json.Unmarshal(params["nics"], &p.NICs) // a key that is missing claims nothing
	_ = json.Unmarshal(params["cloud_init"], p.CloudInit)
	for _, settings := range []*any{&p.CloudInit.NetworkConfig, &p.CloudInit.NetworkData} {
		if value, err := action.ReplaceReferences(*settings, lookUp); err == nil {
			*settings = value
		}
	}
	return p.Claims()
}

// holdersOf adds the target's `address` to its claims, unless the target is reached at its parent's address.
func (f *forecast) holdersOf(claims action.Claims, stage, target int) (holders []holder) {
	claims.Addresses = slices.Clip(claims.Addresses)
	t := f.plan.Targets[target]
	parent, isTarget := f.targets[t.Parent]
	if t.Address != t.Parent && (!isTarget || f.plan.Targets[parent].Address != t.Address) {
		claims.AddIP("", t.Address, "")
	}
	for _, claim := range claims.Addresses {
		holders = append(holders, holder{claim, stage, target})
	}
	return holders
}

// collide tells whether two VMs would have an address at the same time, on the same network. Whether two targets may have
// the same `address` is left to the plan parser.
func (f *forecast) collide(a, b holder) bool {
	sameParent := f.plan.Targets[a.target].Parent == f.plan.Targets[b.target].Parent
	sameNetwork := a.Network == "" || b.Network == "" || a.Network == b.Network && sameParent
	return a.target != b.target && a.Key+b.Key != "" && sameNetwork && !f.removedBefore(a, b) && !f.removedBefore(b, a)
}

// removedBefore tells whether the plan removes the first VM before it makes the second.
func (f *forecast) removedBefore(first, second holder) bool {
	return slices.ContainsFunc(f.stagesOf[first.target], func(i int) bool {
		return f.is(i, spec.Absent.Name) && f.earlier[i][first.stage] && f.earlier[second.stage][i]
	})
}
