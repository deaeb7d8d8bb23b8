package plan

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/pkg/action"
)

// holder is a target to which a stage gives an address.
type holder struct {
	action.Claim
	stage, target int
}

// claimScope identifies an address on one backend. An empty network stands for the networks that hosts share. Any other
// network belongs to one parent.
type claimScope struct{ worker, address, parent, network string }

// claimChecker finds the addresses that a plan gives to two targets.
type claimChecker struct {
	*parser
	// holders has the latest holder of each address, by scope. anyHolder has the latest on any network of a backend,
	// under a key that has no parent and no network. anywhere has the latest on any backend, by address.
	holders, anyHolder map[claimScope]holder
	anywhere           map[string]holder
	// releases lists, by target, the stages that give up the target's addresses.
	releases map[int][]int
	earlier  map[int][]bool // a cache for Plan.Earlier
	warned   map[int]bool   // by stage
}

// checkClaims refuses a plan that gives one MAC or IP address to two targets. If the two may be on separate networks, it
// only warns.
func (p *parser) checkClaims() {
	c := &claimChecker{
		parser: p, holders: map[claimScope]holder{}, anyHolder: map[claimScope]holder{}, anywhere: map[string]holder{},
		releases: map[int][]int{}, earlier: map[int][]bool{}, warned: map[int]bool{},
	}
	var all []holder
	for i := range p.plan.Stages {
		if !p.plan.Stages[i].IsBlock() && p.stages[i].action.HasClaims() {
			all = append(all, c.collect(i)...)
		}
	}
	refused := map[int]bool{} // a shared `with` would otherwise give an error for each target
	for _, h := range all {
		if !refused[h.stage] {
			refused[h.stage] = !c.add(h)
		}
	}
	c.warnAboutOtherTargets(all)
}

// warnAboutOtherTargets warns if a stage gives a target the `address` of a target that claims nothing, such as another
// hypervisor. That is no error, because the other target may forward a port, or may be another name for the same host.
func (c *claimChecker) warnAboutOtherTargets(all []holder) {
	claimants, owners := map[int]bool{}, map[string]int{}
	for _, h := range all {
		claimants[h.target] = true
	}
	for i := range c.plan.Targets {
		var own action.Claims
		own.AddIP("", c.plan.Targets[i].Address, "")
		if len(own.Addresses) > 0 && !claimants[i] && !c.usesParentsAddress(&c.plan.Targets[i]) && c.releases[i] == nil {
			owners[own.Addresses[0].Address] = i
		}
	}
	for _, h := range all {
		if owner, taken := owners[h.Address]; taken && !c.warned[h.stage] {
			c.warned[h.stage] = true
			c.warn(c.nodeOf(h), "%s has the %s, which is also the address of %s; check both addresses",
				c.plan.Targets[h.target].Name, h.Address, c.plan.Targets[owner].Name)
		}
	}
}

// collect returns a stage's claims, and notes its releases.
func (c *claimChecker) collect(stage int) (holders []holder) {
	s, a := &c.plan.Stages[stage], c.stages[stage].action
	ignored := map[int]bool{}
	mark(ignored, s.Ignored)
	var claims action.Claims
	var decoded action.Params
	for _, i := range s.Targets {
		if ignored[i] {
			continue
		}
		// Most targets share the stage's parameters, which are then decoded only once.
		if params := c.plan.Params(stage, i); decoded == nil || !sameParams(params, decoded) {
			claims, decoded = a.Claims(params), params
		}
		own := action.Claims{Addresses: slices.Clip(claims.Addresses)}
		if t := &c.plan.Targets[i]; claims.TargetAddress && !c.usesParentsAddress(t) {
			own.AddIP("", t.Address, "")
		}
		for _, claim := range own.Addresses {
			holders = append(holders, holder{claim, stage, i})
		}
		c.spend(c.stages[stage].node, len(own.Addresses))
		if claims.Release {
			c.releases[i] = append(c.releases[i], stage)
		}
	}
	return holders
}

func sameParams(a, b action.Params) bool {
	return maps.EqualFunc(a, b, func(x, y json.RawMessage) bool { return bytes.Equal(x, y) })
}

// usesParentsAddress tells whether a target is reached at its parent's address, as through a forwarded port.
func (c *claimChecker) usesParentsAddress(t *Target) bool {
	parent, isTarget := c.byName[strings.ToLower(t.Parent)]
	return t.Address == t.Parent || isTarget && c.plan.Targets[parent].Address == t.Address
}

// add records a claim. It returns false if the claim is refused.
func (c *claimChecker) add(h holder) bool {
	shared := claimScope{worker: c.plan.Worker(&c.plan.Stages[h.stage]), address: h.Address}
	scope, rivals := shared, c.anyHolder
	if h.Network != "" {
		scope.parent, scope.network, rivals = c.plan.Targets[h.target].Parent, h.Network, c.holders
	}
	for _, key := range []claimScope{shared, scope} {
		if other, taken := rivals[key]; taken && c.overlap(other, h) {
			c.fail(c.nodeOf(h), "%s; give each target its own", c.describe(other, h))
			return false
		}
	}
	if other, taken := c.anywhere[h.Address]; taken && !c.warned[h.stage] && c.overlap(other, h) {
		c.warned[h.stage] = true
		c.warn(c.nodeOf(h), "%s, which works only if their networks are not connected", c.describe(other, h))
	}
	c.holders[scope] = h
	// Keep another target's claim, so that a target's second claim to an address is still compared with it.
	if other, taken := c.anyHolder[shared]; !taken || !c.overlap(other, h) {
		c.anyHolder[shared] = h
	}
	c.anywhere[h.Address] = h
	return true
}

// overlap tells whether two targets would have an address at the same time.
func (c *claimChecker) overlap(a, b holder) bool {
	return a.target != b.target && !c.releasedBefore(a, b) && !c.releasedBefore(b, a)
}

// releasedBefore tells whether first gives its address up before second takes it.
func (c *claimChecker) releasedBefore(first, second holder) bool {
	return slices.ContainsFunc(c.releases[first.target], func(release int) bool {
		return c.follows(release, first.stage) && c.follows(second.stage, release)
	})
}

func (c *claimChecker) follows(stage, before int) bool {
	if c.earlier[stage] == nil {
		c.earlier[stage] = c.plan.Earlier(stage)
	}
	return c.earlier[stage][before]
}

// nodeOf returns the place where the plan gives a holder its address.
func (c *claimChecker) nodeOf(h holder) *yaml.Node {
	written, stage := c.targets[h.target], c.plan.Stages[h.stage].Name
	return cmp.Or(written.params[[2]string{stage, h.Key}], c.stages[h.stage].params[h.Key], written.node)
}

func (c *claimChecker) describe(first, second holder) string {
	name := func(h holder) string { return c.plan.Targets[h.target].Name }
	where := ""
	if line := c.errorAt(c.nodeOf(first), "").Line; line != 0 && line != c.nodeOf(second).Line {
		where = fmt.Sprintf(" (line %d)", line)
	}
	return fmt.Sprintf("%s%s and %s both have the %s", name(first), where, name(second), second.Address)
}
