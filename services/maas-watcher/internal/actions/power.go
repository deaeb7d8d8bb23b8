package actions

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

var (
	// accountKeys are the power settings that make up a BMC account. They only work as a set.
	accountKeys = []string{"power_user", "power_pass", "k_g", "cipher_suite_id", "privilege_level"}
	// bmcTypes are two protocols that can reach the same BMC. Commissioning may choose either.
	bmcTypes = []string{"ipmi", "redfish"}
)

// correction holds the fields in which a machine differs from the plan, with the plan's values.
type correction struct {
	maas.Description
	// keepsAccount is set if the correction omits the plan's BMC account, so that the machine keeps the account that
	// commissioning created.
	keepsAccount bool
}

// names returns the names of the settings that differ. Reports show only the names, because a value may be a password.
func (c correction) names() (names []string) {
	if c.Architecture != "" {
		names = append(names, "architecture")
	}
	if c.PowerType != "" {
		names = append(names, "power_type")
	}
	return append(names, slices.Sorted(maps.Keys(c.Power))...)
}

// correctionTo returns the settings that must change for the machine to match want. A BMC account that commissioning
// created is not changed, unless forceAccount is set.
func (l *look) correctionTo(ctx context.Context, want maas.Description, forceAccount bool) (c correction, err error) {
	m := l.machine
	if want.Architecture != m.Architecture {
		c.Architecture = want.Architecture
	}
	if want.PowerType != m.PowerType {
		c.PowerType = want.PowerType
	}
	if len(want.Power) == 0 {
		return c, nil
	}
	has, err := l.client.PowerParameters(ctx, m.SystemID)
	if answer, answered := errors.AsType[*maas.Error](err); answered && answer.Refused() {
		return c, l.fail(spec.ReasonRefused, "cannot read the power settings: %s", answer.Message)
	}
	if err != nil {
		return c, err
	}
	c.Power = maps.Clone(want.Power)
	if c.PowerType == "" { // when the type changes, every setting is sent
		maps.DeleteFunc(c.Power, func(name string, value any) bool { return maas.SamePower(has[name], value) })
	}

	isAccountKey := func(name string, _ any) bool { return slices.Contains(accountKeys, name) }
	withoutAccount := maps.Clone(c.Power)
	maps.DeleteFunc(withoutAccount, isAccountKey)
	sameBMC := c.PowerType == "" || slices.Contains(bmcTypes, c.PowerType) && slices.Contains(bmcTypes, m.PowerType)
	accountDiffers := len(withoutAccount) < len(c.Power)
	if accountDiffers && sameBMC && !forceAccount {
		c.keepsAccount, err = l.client.MadeBMCUser(ctx, m.SystemID, maas.FormValue(has["power_user"]))
		if c.keepsAccount {
			c.Power = withoutAccount
		}
	}
	return c, err
}
