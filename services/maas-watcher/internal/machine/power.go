package machine

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

var (
	// accountKeys are the power settings that belong to an account on a BMC, and work only together.
	accountKeys = []string{"power_user", "power_pass", "k_g", "cipher_suite_id", "privilege_level"}
	// bmcTypes are two ways to reach one BMC. Commissioning may choose either.
	bmcTypes = []string{"ipmi", "redfish"}
)

// correction is the part of a description that a machine lacks.
type correction struct {
	maas.Description
	// keepsAccount tells that the plan's BMC account was left out in favour of the one that commissioning made.
	keepsAccount bool
}

// names returns the settings that differ. The report has these, and never their values.
func (c correction) names() (names []string) {
	if c.Architecture != "" {
		names = append(names, "architecture")
	}
	if c.PowerType != "" {
		names = append(names, "power_type")
	}
	return append(names, slices.Sorted(maps.Keys(c.Power))...)
}

// correctionTo compares the machine with a description.
func (l *look) correctionTo(ctx context.Context, want maas.Description, insistOnAccount bool) (c correction, err error) {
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
		return c, l.fail(reasonRefused, "cannot read the power settings: %s", answer.Message)
	} else if err != nil {
		return c, err
	}
	c.Power = maps.Clone(want.Power)
	if c.PowerType == "" { // a new type gets all of its settings
		maps.DeleteFunc(c.Power, func(name string, value any) bool { return maas.SamePower(has[name], value) })
	}

	ofAccount := func(name string, _ any) bool { return slices.Contains(accountKeys, name) }
	rest := maps.Clone(c.Power)
	maps.DeleteFunc(rest, ofAccount)
	sameBMC := c.PowerType == "" || slices.Contains(bmcTypes, c.PowerType) && slices.Contains(bmcTypes, m.PowerType)
	if len(rest) < len(c.Power) && sameBMC && !insistOnAccount {
		if c.keepsAccount, err = l.client.MadeBMCUser(ctx, m.SystemID, maas.FormValue(has["power_user"])); c.keepsAccount {
			c.Power = rest
		}
	}
	return c, err
}
